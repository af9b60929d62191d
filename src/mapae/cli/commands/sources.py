from mapae.cli.context import FINE, STOPPED, Cli


async def command(cli: Cli) -> int:
    """Reach every source, and say which are down and which tools are held back."""
    rows, status = [], FINE
    async with cli.runtime() as runtime:
        await runtime.catalog.refresh()
        for name, source in runtime.catalog.sources.items():
            kind = runtime.config.sources[name].kind
            count = sum(tool.source == name for tool in runtime.catalog.tools.values())
            problem, held = source.problem, source.held
            cli.out.record(
                {"name": name, "kind": kind, "tools": count, "problem": problem, "held": held}
            )
            state = f"down. {problem}" if problem else f"held: {', '.join(held)}" if held else "ok"
            rows.append([name, kind, str(count), state])
            status = STOPPED if problem or held else status
    cli.out.table(["NAME", "KIND", "TOOLS", "STATE"], rows)
    return status
