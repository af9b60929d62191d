from typing import Annotated, Literal

from typer import Option

from mapae.cli.context import FINE, STOPPED, Cli
from mapae.cli.options import KeyVariable, ModelName, ServerUrl


async def command(
    cli: Cli,
    url: ServerUrl = "",
    model: ModelName = "",
    api_key_env: KeyVariable = "",
    language: Annotated[
        Literal["ko", "en"] | None,
        Option(help="Of the requests. By default there are some in each."),
    ] = None,
    serve: Annotated[
        bool, Option("--serve", help="Open the shop in the console, and ask for yourself.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="For --serve.")] = 8080,
) -> int:
    """Watch a real model work in a small shop.

    It looks up an order, reads the rules, and gets from a phone number to a refund that two
    people approve. The shop is written to a new temporary folder each time, so -c has no effect.
    """
    from mapae.cli.audience import Terminal
    from mapae.demo.scenario import Scenario
    from mapae.demo.shop_project import write_temporary_project

    cli.config = write_temporary_project(url, model, api_key_env)
    if serve:
        from mapae.cli.showroom import serve_demo

        await serve_demo(cli, port, language)
        return FINE
    async with cli.runtime() as runtime:
        passed = await Scenario(runtime, Terminal(cli, runtime), cli.config.parent).perform(
            language
        )
    cli.out.line("\nThe record of it:    ", (cli.spell("runs"), "bold"))
    cli.out.line("A shop of your own:  ", ("mapae init shop", "bold"))
    return FINE if passed else STOPPED
