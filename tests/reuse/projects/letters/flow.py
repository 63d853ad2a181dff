import configparser
import functools
import importlib
import os
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2
from styles import FORMATS, Style

import dagy

HERE = Path(__file__).parent
GREETING = jinja2.Template("Hi {{ name }}!")
ENV = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "templates"), keep_trailing_newline=True)
ENV.filters["loud"] = lambda text: text.upper() + "!"
CONFIG = configparser.ConfigParser()
CONFIG.read(HERE / "settings.ini")
WRAPPER = textwrap.TextWrapper(width=12, subsequent_indent="> ")
_signature = None


@functools.lru_cache(maxsize=8)
def title(name):
    return "Dr " + name.title()


def signature():
    global _signature
    if _signature is None:
        _signature = "Yours, " + CONFIG["sender"]["name"]
    return _signature


def decorated(prefix):
    template = jinja2.Template(prefix + " {{ text }}")

    def decorate(text):
        return template.render(text=text)

    return decorate


postscript = dagy.task(decorated("PS"))


@dagy.task
def greet(name):
    return GREETING.render(name=title(name))


@dagy.task
async def body(greeting):
    return ENV.get_template("letter.txt").render(greeting=greeting, signature=signature())


@dagy.task
def styled(text):
    return {name: style().apply(text) for name, style in sorted(Style.known.items())}


@dagy.task
def wrapped(text):
    return FORMATS["lines"](WRAPPER.wrap(text))


@dagy.task(cache=True)
def notes():
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(Path.read_text, sorted((HERE / "notes").glob("*.txt"))))


@dagy.task
def translated(language):
    return importlib.import_module(language).word(2) + os.getenv("SAMPLE_ZONE", "")


@dagy.flow
def letters(customer: str = "ann"):
    letter = body(greet(customer))
    return {
        "others": greet.map(["bob", "cat"]),
        "styled": styled(letter),
        "wrapped": wrapped(letter),
        "notes": notes(),
        "french": translated("french"),
        "postscript": postscript("call me"),
    }
