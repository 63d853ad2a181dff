"""Compare the modules that an attempt ran with those that its fingerprint was made from."""

import os
from collections.abc import Iterator, Mapping, Sequence

from dagy.fingerprints.code import Code
from dagy.fingerprints.loads import loads, read
from dagy.fingerprints.observed import Loaded
from dagy.fingerprints.slices import Slice
from dagy.fingerprints.uses import UNKNOWN, Use, short_digest


def uses_on_loading(
    code: Code, loaded: Mapping[str, Loaded], is_remote: bool, roots: Sequence[str]
) -> Iterator[Use]:
    """What the statements that stand for objects read as they ran, and any edit that came in between.

    A worker loads each module for itself, and may do so long after the run began.
    """
    for file in code.texts.keys() & loaded.keys():
        module, lines = loaded[file], code.lines.get(file, set())
        text = ran = code.texts[file]
        is_late = file in code.unloaded
        if (is_remote or is_late) and module.text_digest != short_digest(text):
            ran = read(file)
            before, after = (_slice(code, file, version, roots) for version in (text, ran))
            if short_digest(ran) != module.text_digest or _digests(before) != _digests(after):
                yield _edited(file)
            lines = _lines(after, file) if lines else lines
        yield from (use for line, use in module.reads if line in lines)
        if is_remote and not is_late and module.reads and file in loads:
            here = {use[:2]: use.digest for _, use in loads[file].reads()}
            differing = [
                (line, use) for line, use in module.reads if here.get(use[:2], use.digest) != use.digest
            ]
            used = _lines(_slice(code, file, ran, roots), file) if differing else ()
            yield from (_edited(use.name) for line, use in differing if line in used)


def _edited(name: str) -> Use:
    return Use(UNKNOWN, f"{os.path.basename(name)} was not the same where it ran as when the run began", b"")


def _slice(code: Code, file: str, text: bytes, roots: Sequence[str]) -> Slice:
    found = Slice(roots, for_objects=True)
    found.texts = code.texts | {file: text}
    for name in sorted(code.variables.get(file, ())):
        found.add(file, (name,))
    return found


def _digests(found: Slice) -> dict[tuple[str, str], bytes]:
    return {key: part.digest for key, part in found.parts.items()}


def _lines(found: Slice, file: str) -> set[int]:
    return {line for (own, _), part in found.parts.items() if own == file for line in part.lines}
