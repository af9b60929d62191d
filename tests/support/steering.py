"""A scripted model for steering's tests, which obeys a constraint as a server would."""

from mapae.testing import ScriptedModel, call
from support import results


def first_choice(request):
    fields = request.choices[0].parameters["properties"]
    return call(
        request.choices[0].name, **{name: field["enum"][0] for name, field in fields.items()}
    )


def obedient(*replies, **options):
    """It takes the first choice if that leaves nothing open, and otherwise its next reply."""
    left = list(replies)

    def script(request):
        if request.choices and request.choices[0].name != "calculate":
            fields = request.choices[0].parameters["properties"].values()
            if all("enum" in field for field in fields):
                return first_choice(request)
        return left.pop(0)

    return ScriptedModel(script, constrains=True, **options)


def stages(outcome):
    return [(result.tool, result.stage) for result in results(outcome)]
