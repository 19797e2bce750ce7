"""Receiving a broker's answers in place. This reaches below aiokafka's public API.

Its stream takes 256 KiB at a time, waits for the interpreter lock for each, and copies every byte twice.
"""

import asyncio
import io
import weakref
from contextlib import suppress
from typing import Any

_SIZE_BYTES = 4


def receive_in_place(connection: Any) -> None:
    """For an open connection that awaits no answer. One with TLS, or of a shape we do not know, is left."""
    if hasattr(connection, "_handle_frame") and (writer := getattr(connection, "_writer", None)):
        transport = writer.transport
        if transport.get_extra_info("sslcontext") is None and not transport.is_closing():
            transport.set_protocol(_Frames(connection, transport.get_protocol()))


class _Frames(asyncio.BufferedProtocol):
    """All but the bytes still goes to the stream's protocol, so that aiokafka sees a failure as before."""

    def __init__(self, connection: Any, stream: asyncio.Protocol) -> None:
        self._connection = connection
        self._stream = stream
        self._lent: weakref.ref[memoryview] | None = None
        self._expect(None)

    def get_buffer(self, sizehint: int) -> memoryview:
        view = self._part.getbuffer()[-self._missing :]
        self._lent = weakref.ref(view)
        return view

    def buffer_updated(self, nbytes: int) -> None:
        self._missing -= nbytes
        if self._missing:
            return
        if not self._is_size:
            # Later, when the transport has let go of the buffer, so that taking its value copies nothing.
            asyncio.get_running_loop().call_soon(self._deliver, self._part)
            self._expect(None)
        elif (size := int.from_bytes(self._part.getvalue(), signed=True)) > 0:
            self._expect(size)
        else:
            raise ConnectionError(f"the broker announced an answer of {size} bytes")

    def eof_received(self) -> bool | None:
        return self._stream.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        # The error's traceback may hold it, and Python warns when it collects a buffer that is still lent.
        if self._lent and (view := self._lent()) is not None:
            with suppress(BufferError):
                view.release()
        self._stream.connection_lost(exc)

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()

    def _expect(self, size: int | None) -> None:
        """A frame of this size, or with None the size of the next."""
        self._is_size = size is None
        self._missing = size or _SIZE_BYTES
        self._part = io.BytesIO(bytes(self._missing))

    def _deliver(self, frame: io.BytesIO) -> None:
        if (reader := self._connection._reader) is not None:
            try:
                self._connection._handle_frame(frame.getvalue())
            except Exception as error:
                reader.set_exception(error)
