"""JUnit XML: a suite for each variant, and a test for each case, which any failed repeat fails."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mapae.evals.scores import Variant
from mapae.values import escape_invisible


def junit(variants: Sequence[Variant]) -> str:
    root = Element("testsuites")
    for variant in variants:
        failures = sum(variant.passes(case) < variant.repeat for case in variant.cases)
        name, tests = escape_invisible(variant.name), str(len(variant.cases))
        suite = SubElement(root, "testsuite", name=name, tests=tests, failures=str(failures))
        for case, trials in variant.cases.items():
            seconds = f"{sum(trial.seconds for trial in trials):.3f}"
            test = SubElement(
                suite, "testcase", classname=name, name=escape_invisible(case), time=seconds
            )
            if any(trial.model_judged for trial in trials):
                SubElement(SubElement(test, "properties"), "property", name="judged", value="model")
            if failed := [trial for trial in trials if not trial.passed]:
                message = f"Failed {len(failed)} of {len(trials)}: {' '.join(failed[0].faults)}"
                failure = SubElement(test, "failure", message=escape_invisible(message))
                failure.text = escape_invisible("\n".join(map(": ".join, failed[0].trace)))
    for total in ("tests", "failures"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"
