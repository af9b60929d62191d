from mapae.cli.context import FINE, STOPPED, Cli

_MARKS = {
    "ok": ("  ✓ ", "green"),
    "info": ("  · ", "dim"),
    "warning": ("  ! ", "bold yellow"),
    "failed": ("  ✗ ", "bold red"),
}


async def command(cli: Cli) -> int:
    """Check the model server, sources and config, and say what mends a fault.

    Each model is asked for a real call of a made-up tool. None of your tools is run.
    """
    from mapae.config.loader import load
    from mapae.doctor.checks import run_checks

    heading, statuses = "", []
    async for finding in run_checks(load(cli.config), cli.out.notice):
        statuses.append(finding.status)
        cli.out.record(finding._asdict())
        if finding.check != heading:
            heading = finding.check
            cli.out.line(("Config" if heading == "config" else f"{heading.title()}s", "bold"))
        subject = (f"{finding.subject}: ", "bold")
        cli.out.line(subject, finding.text, margin=_MARKS[finding.status], hang="    ")
        if finding.fix:
            cli.out.line(finding.fix, margin=("    Fix: ", "cyan"), hang=" " * 9)
    cli.out.line(f"\nFailed: {statuses.count('failed')}. Warnings: {statuses.count('warning')}.")
    return STOPPED if "failed" in statuses else FINE
