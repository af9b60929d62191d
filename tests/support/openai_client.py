"""Talks to a served Mapae through the official OpenAI client."""

import openai


async def client_of(served, user="kim"):
    token = await served.token(user)
    return openai.AsyncOpenAI(
        base_url=f"{served.url}/v1", api_key=token, http_client=served.anyone()
    )


async def say(client, message, history=(), stream=False, **options):
    messages = [*history, {"role": "user", "content": message}]
    reply = await client.chat.completions.create(
        model="default", messages=messages, stream=stream, **options
    )
    if not stream:
        return reply.choices[0].message.content
    return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
