"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, as `mapae runs` lists it.")]
CallId = Annotated[str, Argument(metavar="CALL", help="The id of the waiting call.")]

UserName = Annotated[
    str | None,
    Option("--user", metavar="USER", help="Act as this user instead of default_user."),
]
AgentName = Annotated[
    str | None, Option("--agent", metavar="AGENT", help="Use this agent instead of `default`.")
]
ConversationId = Annotated[
    str | None, Option("--conversation", metavar="ID", help="Continue this conversation.")
]
Limit = Annotated[
    int, Option("--limit", min=1, max=100_000, metavar="N", help="List at most this many.")
]
Reason = Annotated[
    str, Option("--reason", metavar="TEXT", help="The reason, which the model sees.")
]

ServerUrl = Annotated[
    str, Option("--url", metavar="URL", help="Your model server, such as http://HOST:8000/v1.")
]
ModelName = Annotated[str, Option("--model", metavar="NAME", help="The model on that server.")]
KeyVariable = Annotated[
    str, Option("--api-key-env", metavar="NAME", help="The variable that holds its API key.")
]
