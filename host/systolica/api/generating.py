"""Generating text: a language model's program on a back end, run entry by entry."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import Counters

from ..runtime.language_chips import LanguageChips
from ..runtime.language_program import LanguageProgram
from ..runtime.mesh import SliceSource
from ..runtime.sampling import Sampling
from ..runtime.text import Prompt
from .divergence import Divergence
from .language import LanguageSource, is_compiled, prepare
from .options import OnProgress, Options

DEFAULT_MAX_TOKENS = 64
OnText = Callable[[int, str], None]
"""Called with a sequence's number, and each new piece of its text."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """One sequence. `tokens` includes the end token, and `text` leaves it out. `stopped_by` is
    `end token`, `max_tokens` or `context`."""

    prompt_tokens: list[int]
    tokens: list[int]
    text: str
    stopped_by: str


@dataclass(frozen=True, kw_only=True)
class Generation:
    """An answer for each prompt, and the counters of the runs on the RTL: those that took the
    prompts and gave the first token, and one for each later token."""

    program: LanguageProgram
    backend: str
    answers: list[Answer]
    prefill: list[Counters]
    decoding: list[Counters]
    notes: tuple[str, ...]

    @property
    def _only(self) -> Answer:
        if len(self.answers) > 1:
            raise SystolicaError("there are several prompts; use `answers`")
        return self.answers[0]

    @property
    def text(self) -> str:
        return self._only.text

    @property
    def tokens(self) -> list[int]:
        return self._only.tokens

    def stats(self) -> dict[str, object]:
        """The figures as plain values, for JSON. Those that were not measured are left out."""
        figures: dict[str, object] = {
            "backend": self.backend,
            "weights": self.program.weights,
            "batch": self.program.batch,
            "chips": self.program.chip_count,
            "tokens": [each.tokens for each in self.answers] if self.answers[1:] else self.tokens,
            "answers": list(map(asdict, self.answers)),
            "config": asdict(self.program.target),
        }
        if self.prefill:
            figures["prefill_cycles"] = sum(run.cycles for run in self.prefill)
        if runs := self.decoding:
            moved = sum(run.read_bytes + run.written_bytes for run in runs)
            figures["cycles_per_token"] = sum(run.cycles for run in runs) // len(runs)
            figures["bytes_per_token"] = moved // len(runs)
        return figures


class LanguageModel:
    """A language model on a chip, to call again and again. Use it in a `with` block.

    `model` is a name on the hub, a checkpoint's folder, a `.tpu` file or a compiled program.
    `weights`, `context`, `batch` and `slice` are as in `compile`. The default back end is golden,
    since a token takes minutes on the RTL. `prefill_backend` is another one for the prompts, whose
    cache is then copied over. `check` compares each run with the golden model.
    """

    def __init__(
        self,
        model: LanguageSource,
        config: ConfigSource | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        weights: str | None = None,
        context: int | None = None,
        batch: int | None = None,
        slice: SliceSource | None = None,
        backend: str | None = None,
        prefill_backend: str | None = None,
        check: bool = False,
        on_progress: OnProgress | None = None,
    ) -> None:
        backend = backend or "golden"
        self._options = options = Options.from_keywords(locals())
        self._prefill_backend = prefill_backend or backend
        self._prepared = prepare(model, options)
        self._opened: dict[str, LanguageChips] = {}
        self._resources = ExitStack()

    @property
    def program(self) -> LanguageProgram:
        """It is compiled on first use, so that a bad prompt is refused at once."""
        return self._prepared.program

    def encode(self, prompt: Prompt, *, chat: bool = True) -> list[int]:
        """A prompt's token ids. One that the model cannot take is refused."""
        tokens, prepared = self._prepared.text.encode(prompt, chat=chat), self._prepared
        if not tokens:
            raise SystolicaError("the prompt is empty")
        if len(tokens) > prepared.context:
            raise SystolicaError(
                f"the prompt has {len(tokens):,} tokens, and the context is {prepared.context:,}; "
                "shorten the prompt, or compile the model with a longer --context"
            )
        for token in tokens:
            if not isinstance(token, Integral) or not 0 <= int(token) < prepared.vocabulary:
                raise SystolicaError(
                    f"a token is a whole number from 0 to {prepared.vocabulary - 1}, not {token!r}"
                )
        return list(map(int, tokens))

    def logits(self, tokens: Prompt) -> np.ndarray:
        """The scores of the token that follows each of `tokens`, as (position, vocabulary). Text is
        taken as it is, with no chat template."""
        ids, found = self.encode(tokens, chat=False), []
        for _ in self._prefill([ids], self._prefill_backend, []):
            found.append(self._run(self._prefill_backend, "score", [])["logits"][:, 0])
        return np.concatenate(found)[: len(ids)]

    def generate(
        self,
        *prompts: Prompt,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        chat: bool = True,
        on_text: OnText | None = None,
    ) -> Generation:
        """Continue each prompt up to an end token, `max_tokens` or the end of the context.

        With `chat`, text goes through the model's chat template, if it has one. The chip picks the
        likeliest token, unless `temperature`, `top_k` or `top_p` lets the host draw one.
        """
        sampling = Sampling(temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        if max_tokens < 1:
            raise SystolicaError(f"max_tokens must be at least 1, not {max_tokens}")
        if not 1 <= len(prompts) <= (batch := self._prepared.batch):
            raise SystolicaError(
                f"a batch of {batch} takes 1 to {batch} prompts, not {len(prompts)}"
            )
        ids = [self.encode(prompt, chat=chat) for prompt in prompts]
        program, backend, first = self.program, str(self._options.backend), self._prefill_backend
        sequences = [_Sequence(program, tokens, sampling, k) for k, tokens in enumerate(ids)]
        prefill, decoding = list[Counters](), list[Counters]()

        *_, starts = self._prefill(ids, first, prefill)
        position = max(map(len, ids))
        chosen = self._run(
            first, "choose", prefill, position=(position - 1) % program.prefill_tokens
        )
        for other in {backend, "golden" if self._options.check else backend} - {first}:
            self._chips(other).take_cache(self._chips(first))
        for count in range(1, max_tokens + 1):
            for k, sequence in enumerate(sequences):
                if (piece := sequence.extend(chosen["token"][k], chosen["logits"][k])) and on_text:
                    on_text(k, piece)
            if (
                count == max_tokens
                or position == self._prepared.context
                or all(s.ended for s in sequences)
            ):
                break
            self._options.report_progress("generating", count / max_tokens)
            tokens = np.resize([sequence.tokens[-1] for sequence in sequences], batch)
            inputs = {"position": position, "starts": starts, "tokens": tokens}
            chosen, position = self._run(backend, "decode", decoding, **inputs), position + 1
        notes = [sampling.describe(), *[f"the prompt ran on {first}"] * (first != backend)]
        limit = "max_tokens" if count == max_tokens else "context"
        return Generation(
            program=program,
            backend=backend,
            answers=[sequence.answer(limit) for sequence in sequences],
            prefill=prefill,
            decoding=decoding,
            notes=tuple(notes),
        )

    def _prefill(
        self, prompts: Sequence[list[int]], backend: str, counters: list[Counters]
    ) -> Iterator[np.ndarray]:
        """Cache the prompts so that they end together. Yields their starts after each run."""
        program, longest = self.program, max(map(len, prompts))
        step = program.prefill_tokens
        starts = np.resize([longest - len(prompt) for prompt in prompts], program.batch)
        tokens = np.zeros((longest + -longest % step, program.batch), np.int32)
        for k, start in enumerate(starts):
            tokens[start:longest, k] = prompts[k % len(prompts)]
        for at in range(0, longest, step):
            self._options.report_progress("reading the prompt", at / longest)
            inputs = {"position": at, "starts": starts, "tokens": tokens[at : at + step]}
            self._run(backend, "prefill", counters, **inputs)
            yield starts

    def _run(
        self, backend: str, name: str, counters: list[Counters], **inputs: Any
    ) -> dict[str, np.ndarray]:
        """Run an entry, append any counters, and return its outputs."""
        chips = self._chips(backend)
        counters += filter(None, [chips.run(name, inputs)])
        if self._options.check and backend != "golden":
            (golden := self._chips("golden")).run(name, inputs)
            if difference := chips.first_difference(golden, name):
                when = f"after {name} at position {inputs.get('position', 0)}"
                raise Divergence(f"{backend} and the golden model differ in {difference}, {when}")
        return chips.outputs(name)

    def _chips(self, backend: str) -> LanguageChips:
        if backend not in self._opened:
            program = self.program
            self._options.report_progress(f"loading the program into {backend}")
            self._opened[backend] = self._resources.enter_context(
                closing(LanguageChips(program, backend))
            )
        return self._opened[backend]

    def close(self) -> None:
        self._opened.clear()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Sequence:
    """An answer as it grows. Each has its own random numbers, whatever else is in the batch."""

    def __init__(
        self, program: LanguageProgram, prompt: list[int], sampling: Sampling, number: int
    ) -> None:
        self.prompt, self.tokens, self.text, self.ended = prompt, list[int](), "", False
        self._sampling, self._random = sampling, np.random.default_rng([sampling.seed, number])
        self._decode, self._end_tokens = program.text.decoder(prompt), program.text.end_tokens

    def extend(self, likeliest: int, logits: np.ndarray) -> str:
        """Add a token, unless the sequence has ended, and return the text that it completes."""
        if self.ended:
            return ""
        greedy = self._sampling.is_greedy
        self.tokens.append(int(likeliest) if greedy else self._sampling.draw(logits, self._random))
        self.ended = self.tokens[-1] in self._end_tokens
        piece = "" if self.ended else self._decode(self.tokens[-1])
        self.text += piece
        return piece

    def answer(self, limit: str) -> Answer:
        stopped_by = "end token" if self.ended else limit
        return Answer(
            prompt_tokens=self.prompt, tokens=self.tokens, text=self.text, stopped_by=stopped_by
        )


def generate(
    model: LanguageSource, *prompts: Prompt, config: ConfigSource | None = None, **options: Any
) -> Generation:
    """Continue one prompt, or several as one batch. The options are those of `LanguageModel` and of
    its `generate`."""
    keys = ("max_tokens", "temperature", "top_k", "top_p", "seed", "chat", "on_text")
    how = {key: options.pop(key) for key in keys if key in options}
    if not is_compiled(model):
        options["batch"] = options.get("batch") or len(prompts) or 1
    with LanguageModel(model, config, **options) as opened:
        return opened.generate(*prompts, **how)
