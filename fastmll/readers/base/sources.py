"""Files, pipes and standard input as blocks of whole records in UTF-8."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import select
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fastmll_kernels.cython.records import count_lines
from fastmll_kernels.cython.rows import ScanError

from ...parallel import resolve_n_jobs
from .errors import DataError

OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
BLOCK_BYTES = 1 << 21
MAX_RECORD_BYTES = 1 << 26
SAMPLE_BYTES, MAX_SAMPLE_BYTES = 1 << 16, 1 << 22  # the second is for files with long lines
MAX_RATIO_SAMPLE_BYTES = 1 << 26  # decompressed, to measure the compression ratio
PIPE_TIMEOUT_SECONDS = 0.05  # idle time after which the lines received so far are processed
_LINE = rb"(?:\s*+[^\n]*+\n)"  # with any blank lines before it

# Maps (buffer, is_final) to the whole records, their offsets, and the bytes consumed.
type Splitter = Callable[[bytearray, bool], tuple[Any, Any, int]]


class RecordBlock(NamedTuple):
    content: Any
    first_line: int
    offsets: Any  # of the records, as the splitter describes them

    def decode_text(self) -> str:
        return (
            self.content.replace(b"\r\n", b"\n") if b"\r" in self.content else self.content
        ).decode()

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.decode_text().removesuffix("\n").split("\n"), self.first_line)


def split_lines(buffer: bytearray, is_final: bool) -> tuple[Any, Any, int]:
    end = len(buffer) if is_final else buffer.rfind(b"\n") + 1
    return buffer[:end], None, end


class BufferedSource:
    """An input that is read once. Format detection looks ahead in `buffer`."""

    def __init__(self, path: Path, file: Any, encoding: str) -> None:
        self.path, self._file = path, file
        self.suffix = get_suffix(path)
        self.buffer = bytearray()
        self.line = 1  # the number of the buffer's first line
        self.is_exhausted = False
        self.is_pipe = not path.is_file()
        self._decoder = (
            None
            if codecs.lookup(encoding).name == "utf-8"
            else codecs.getincrementaldecoder(encoding)()
        )
        self._uses_cr: bool | None = None  # as its line terminator

    def fill_buffer(self, size: int = 0) -> bool:
        """Read more, since the buffer has no whole record. Return False at the end of the input."""
        if self.is_exhausted:
            return False
        if len(self.buffer) > MAX_RECORD_BYTES:
            raise ScanError(
                self.line,
                f"the record exceeds the limit of {MAX_RECORD_BYTES:,} bytes, or has an "
                "unterminated quote",
            )
        data = self._read_bytes(
            min(max(size, BLOCK_BYTES), MAX_RECORD_BYTES + 1 - len(self.buffer))
        )
        if self._decoder:
            data = self._decoder.decode(data, self.is_exhausted).encode()
        if self._uses_cr is None and re.search(rb"\n|\r.", data):
            self._uses_cr = b"\n" not in data
        self.buffer += data.replace(b"\r", b"\n") if self._uses_cr else data
        if self.buffer.startswith(codecs.BOM_UTF8):
            del self.buffer[: len(codecs.BOM_UTF8)]
        return True

    def _read_bytes(self, size: int) -> Any:
        if not self.is_pipe:
            self.is_exhausted = len(data := self._file.read(size)) < size
            return data
        data = bytearray()
        while len(data) < size and (part := self._file.read1(min(size - len(data), 1 << 16))):
            data += part
            with contextlib.suppress(OSError, ValueError):  # select does not support every file
                if b"\n" in part and not any(
                    select.select([self._file], [], [], PIPE_TIMEOUT_SECONDS)
                ):
                    return data
        self.is_exhausted = len(data) < size
        return data

    def consume_bytes(self, size: int) -> None:
        self.line += count_lines(self.buffer, size)
        del self.buffer[:size]

    def peek(self, line_count: int = 1, skipped: bytes = b"") -> bytearray:
        """Return the first whole lines. Wait for `line_count` of them after the regex `skipped`."""
        pattern = re.compile(skipped + _LINE * line_count)
        while not (required := pattern.match(self.buffer)) and self.fill_buffer():
            pass
        first_lines: Any = re.compile(_LINE + b"{0,10}+").match(self.buffer, 0, MAX_SAMPLE_BYTES)
        end = max(
            first_lines.end(),
            self.buffer.rfind(b"\n", 0, SAMPLE_BYTES) + 1,
            required.end() if required else 0,
        )
        return self.buffer[
            : None if self.is_exhausted and self.buffer.find(b"\n", end) < 0 else end
        ]

    def peek_lines(self, skipped: bytes = b"") -> list[str]:
        """Return up to 100 lines that are not blank. The last one may be truncated."""
        text, _ = codecs.utf_8_decode(self.peek(1, skipped)[:MAX_SAMPLE_BYTES], "strict", False)
        return re.findall(r"(?m)^[^\S\n]*+[^\r\n]++", text)[:100]

    def read_line(self) -> str:
        """Return "" at the end of the input."""
        while not (end := self.buffer.find(b"\n") + 1) and self.fill_buffer():
            pass
        line = self.buffer[: end or None]
        self.consume_bytes(len(line))
        return line.decode()

    def iter_blocks(self, split: Splitter = split_lines, size: int = 0) -> Iterator[RecordBlock]:
        while True:
            content, offsets, end = split(self.buffer, self.is_exhausted)
            if len(content):
                yield RecordBlock(content, self.line, offsets)
            self.consume_bytes(end)
            if not self.fill_buffer(size):
                break
        if self.buffer:
            raise ScanError(self.line, "unterminated quote or bracket")

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        return (line for block in self.iter_blocks() for line in block.iter_lines())

    def map_blocks[Result](
        self, parse: Callable[[RecordBlock], Result], blocks: Iterable[RecordBlock]
    ) -> Iterator[Result]:
        """Parse ahead in threads, except from a pipe, whose next block may be late."""
        if self.is_pipe or self.is_exhausted or (thread_count := resolve_n_jobs()) == 1:
            yield from map(parse, blocks)
        else:
            with ThreadPoolExecutor(thread_count) as executor:
                yield from executor.map(parse, blocks, buffersize=2 * thread_count)

    def measure_compression_ratio(self) -> float:
        """From the start of the file, which cannot be parsed afterwards."""
        if self.path.suffix.lower() not in OPENERS:
            return 1
        get_offset = partial(os.lseek, self._file.fileno(), 0, os.SEEK_CUR)
        # The sample must be far larger than what the decompressor reads ahead.
        while get_offset() < BLOCK_BYTES and self._file.tell() < MAX_RATIO_SAMPLE_BYTES:
            if not self._file.read(BLOCK_BYTES):
                break
        return self._file.tell() / max(get_offset(), 1)

    def get_seekable(self) -> Any:
        """For a binary format, return the path of a plain file, or else its content in memory."""
        is_plain = not self.is_pipe and self.path.suffix.lower() not in OPENERS
        return str(self.path) if is_plain else io.BytesIO(self._file.read())


@contextlib.contextmanager
def open_source(path: Path, encoding: str) -> Iterator[BufferedSource]:
    """The path "-" is standard input. Invalid content raises DataError."""
    is_stdin, opener = str(path) == "-", OPENERS.get(path.suffix.lower(), open)
    path = Path("standard input") if is_stdin else path
    with contextlib.nullcontext(sys.stdin.buffer) if is_stdin else opener(path, "rb") as file:
        try:
            yield BufferedSource(path, file, encoding)
        except ScanError as error:
            raise DataError(path, error.args[1], f"line {error.args[0]}") from None
        except UnicodeError as error:
            raise DataError(
                path,
                f"cannot decode as {encoding} ({error}). Convert the file to UTF-8, or specify "
                "encoding=... (--encoding).",
            ) from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
            raise DataError(path, f"corrupt or truncated file ({error})") from None


def get_suffix(path: Path) -> str:
    """Return the suffix before any compression suffix, in lower case."""
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
