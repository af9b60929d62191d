"""Writes test results as JUnit XML, which CI systems read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mapae.values import escape_invisible


@dataclass(frozen=True)
class JUnitCase:
    name: str
    failure: str = ""
    """Empty if it passed."""
    details: str = ""
    seconds: float = 0
    properties: Mapping[str, str] = field(default_factory=dict)


def junit_xml(suites: Mapping[str, Sequence[JUnitCase]], output: str = "") -> str:
    """`output` is added to each suite as its standard output."""
    root = Element("testsuites")
    for title, cases in suites.items():
        name, failures = escape_invisible(title), sum(bool(case.failure) for case in cases)
        suite = SubElement(
            root, "testsuite", name=name, tests=str(len(cases)), failures=str(failures)
        )
        for case in cases:
            label, seconds = escape_invisible(case.name), f"{case.seconds:.3f}"
            test = SubElement(suite, "testcase", classname=name, name=label, time=seconds)
            if case.properties:
                properties = SubElement(test, "properties")
                for key, value in case.properties.items():
                    SubElement(properties, "property", name=key, value=value)
            if case.failure:
                failure = SubElement(test, "failure", message=escape_invisible(case.failure))
                failure.text = escape_invisible(case.details)
        if output:
            SubElement(suite, "system-out").text = escape_invisible(output)
    for total in ("tests", "failures"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"
