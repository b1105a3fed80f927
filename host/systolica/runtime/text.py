"""Between text and token ids: a language model's tokenizer and its chat template."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from systolica_hdl.errors import SystolicaError, require_extra

Prompt = str | Sequence[int] | Sequence[Mapping[str, str]]
"""Text, token ids, or a conversation of messages that each have a `role` and a `content`."""


@dataclass(frozen=True, kw_only=True)
class Text:
    """`tokenizer` is the text of a tokenizer.json, or empty. `special_tokens` are pairs of a name
    and a text, for the template. `start_token`, unless it is -1, stands for an empty prompt."""

    tokenizer: str = ""
    chat_template: str = ""
    special_tokens: tuple[tuple[str, ...], ...] = ()
    start_token: int = -1
    end_tokens: tuple[int, ...] = ()

    @cached_property
    def _tokenizer(self) -> Any:
        if not self.tokenizer:
            raise SystolicaError("the model has no tokenizer.json, so it takes only token ids")
        require_extra("language", "a tokenizer", "tokenizers")
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_str(self.tokenizer)
        except Exception as error:  # the library raises no narrower kind
            raise SystolicaError(f"the model's tokenizer.json is damaged: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def encode(self, prompt: Prompt, *, chat: bool = True) -> list[int]:
        """With `chat` and a template, text is a user's message, which the model is to answer."""
        given: Any = prompt
        if isinstance(prompt, str) and chat and self.chat_template:
            given = [{"role": "user", "content": prompt}]
        is_conversation = not isinstance(given, str) and any(isinstance(x, Mapping) for x in given)
        if is_conversation:
            given = self._conversation(given)
        if not isinstance(given, str):
            return list(given)
        try:
            given.encode()
        except UnicodeError as error:
            raise SystolicaError("the prompt is not UTF-8 text") from error
        ids = self._tokenizer.encode(given, add_special_tokens=not is_conversation).ids
        return ids or [self.start_token][self.start_token < 0 :]

    def _conversation(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The template comes with the model, so it gets no access to Python's objects."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        if not self.chat_template:
            raise SystolicaError("the model has no chat template; give the prompt as text")

        def raise_exception(message: str) -> NoReturn:
            raise SystolicaError(message)

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
        sandbox.globals |= {
            "raise_exception": raise_exception,
            "strftime_now": lambda layout: datetime.now().strftime(layout),
        }
        try:
            named = {pair[0]: pair[-1] for pair in self.special_tokens}
            template = sandbox.from_string(self.chat_template)
            return template.render(named, messages=messages, add_generation_prompt=True)
        except Exception as error:  # a template can fail in any way that an expression can
            raise SystolicaError(
                f"the model's chat template fails: {error}; --no-chat takes the prompt as it is"
            ) from error

    def decoder(self, prompt: Sequence[int]) -> Callable[[int], str]:
        """A function from each token after `prompt` to the text that it completes. A character can
        take several tokens, and a token's text can depend on those before it."""
        if not self.tokenizer:
            return lambda _: ""
        tokenizer = self._tokenizer
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(list(map(int, prompt)), skip_special_tokens=True)
        return lambda token: stream.step(tokenizer, token) or ""
