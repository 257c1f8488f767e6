"""Reads a page back as a browser would see it, and loads the shipped model."""

from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import perfmodel

MODEL = Path(__file__).parents[2] / "models" / "pocl-xeon.json"


def shipped_model():
    return perfmodel.load_model(MODEL)


class Page(HTMLParser):
    """`figures` has the pieces of text in each figure."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.figures = set(), set(), "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        if source := dict(attributes).get("src"):
            kind, _, data = source.partition(",")
            assert kind == "data:image/svg+xml;base64"
            drawing = ElementTree.fromstring(b64decode(data))
            self.figures.append([element.text for element in drawing.iterfind(".//{*}text")])

    def handle_data(self, data):
        self.text += data

    def loads_nothing(self):
        plain = {"lang", "charset", "name", "content", "http-equiv", "class", "style", "alt", "src"}
        return (
            self.attributes <= plain and not self.tags & {"script", "link", "b"} and "url(" not in self.text
        )
