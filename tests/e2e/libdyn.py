"""The shipped libdyn through ctypes, for what the CLI cannot ask of it."""

import ctypes as c
import json
from dataclasses import dataclass, field

from harness import BUILD, PATIENCE_S

PATH = BUILD / "lib" / "libdyn.so"
INVALID, BUSY, NO_DAEMON, DISCONNECTED, VERSION, UNSUPPORTED, FAILED = -1, -2, -3, -4, -5, -8, -9
TOKENIZE, STATUS = 1, 2
IGNORE_EOS, LOGPROBS, PROMPT_LOGPROBS = 1, 2, 4

u32, i32, u64 = c.c_uint32, c.c_int32, c.c_uint64


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Text = struct(data=c.c_char_p, bytes=u64)
Options = struct(size=u32, timeout_ms=u32, socket=c.c_char_p)
Message = struct(role=Text, content=Text, extra_json=Text)
Request = struct(
    **dict(size=u32, op=u32, tag=u64, tokens=c.POINTER(i32), text=Text, messages=c.POINTER(Message)),
    **dict(token_count=u32, message_count=u32, model=Text, tenant=Text, flags=u32, priority=i32, max_tokens=i32),
    **dict(top_k=i32, temperature=c.c_float, top_p=c.c_float, seed=u64, stop=c.POINTER(Text)),
    **dict(stop_tokens=c.POINTER(i32), stop_count=u32, stop_token_count=u32),
)
Result = struct(
    **dict(size=u32, status=i32, error=Text, stop=Text, stop_token=i32, worker=i32, prompt_tokens=u32),
    **dict(cached_tokens=u32, output_tokens=u32, reserved=u32, id=u64, queued_ns=u64, first_token_ns=u64),
    finished_ns=u64,
)
Event = struct(
    **dict(size=u32, kind=u32, tag=u64, choice=u32, finish=u32, tokens=c.POINTER(i32), logprobs=c.POINTER(c.c_float)),
    **dict(token_count=u32, reserved=u32, text=Text, result=c.POINTER(Result)),
)

lib = c.CDLL(str(PATH))
lib.dyn_error.restype = lib.dyn_finish_name.restype = c.c_char_p
lib.dyn_open_requests.restype = u64


class DynError(Exception):
    pass


def check(status):
    if status < 0:
        raise DynError(status, lib.dyn_error().decode())
    return status


def text(value):
    data = value.encode() if isinstance(value, str) else value
    return Text(data, len(data or b""))


ARRAYS = {
    "tokens": ("token_count", i32, int),
    "stop_tokens": ("stop_token_count", i32, int),
    "stop": ("stop_count", Text, text),
    "messages": ("message_count", Message, lambda turn: Message(*map(text, turn))),
}


def request(**fields):
    """A dyn_request from Python's own values. A message is a (role, content) pair."""
    made = Request()
    lib.dyn_request_init(c.byref(made), c.c_size_t(c.sizeof(made)))
    for name, value in fields.items():
        if name in ARRAYS:
            count, kind, convert = ARRAYS[name]
            setattr(made, count, len(value))
            value = (kind * len(value))(*map(convert, value))
        setattr(made, name, text(value) if isinstance(value, str | bytes) else value)
    return made


@dataclass
class Answer:
    """A request's events, joined. It gains the fields of dyn_result with the last."""

    tokens: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    prompt_logprobs: list = field(default_factory=list)
    text: str = ""
    finish: str = ""

    def add(self, event):
        assert not self.finish, "an event came after the last"
        logprobs = event.logprobs[: event.token_count] if event.logprobs else []
        if event.kind == 1:
            self.prompt_logprobs += logprobs
            return
        self.tokens += event.tokens[: event.token_count]
        self.logprobs += logprobs
        self.text += event.text.data.decode()
        self.finish = lib.dyn_finish_name(event.finish).decode()
        for name, kind in Result._fields_ if event.result else []:
            value = getattr(event.result[0], name)
            setattr(self, name, value.data.decode() if kind is Text else value)


class Client:
    def __init__(self, daemon):
        self.handle = c.c_void_p()
        options = Options(c.sizeof(Options), PATIENCE_S * 1000, bytes(daemon.socket))
        check(lib.dyn_connect(c.byref(options), c.byref(self.handle)))
        self.answers = []  # by tag

    def __enter__(self):
        return self

    def __exit__(self, *_):
        lib.dyn_close(self.handle)

    def submit(self, *requests):
        """Returns the answers, which fill as the client polls."""
        batch = (Request * len(requests))(*requests)
        for tag, each in enumerate(batch, len(self.answers)):
            each.tag = tag
        check(lib.dyn_submit(self.handle, batch, len(batch)))
        self.answers += [Answer() for _ in requests]
        return self.answers[-len(requests) :]

    def cancel(self, tag):
        check(lib.dyn_cancel(self.handle, u64(tag)))

    def poll(self):
        events = (c.POINTER(Event) * 256)()
        count = check(lib.dyn_poll(self.handle, events, len(events), c.c_int64(PATIENCE_S * 10**9)))
        assert count > 0, "no event came"
        for event in events[:count]:
            self.answers[event[0].tag].add(event[0])

    def finish(self):
        while lib.dyn_open_requests(self.handle):
            self.poll()

    def run(self, *requests):
        answers = self.submit(*requests)
        self.finish()
        return answers

    def ask(self, **fields):
        (answer,) = self.submit(request(**fields))
        while not answer.finish:
            self.poll()
        return answer

    def status(self):
        return json.loads(self.ask(op=STATUS).text)
