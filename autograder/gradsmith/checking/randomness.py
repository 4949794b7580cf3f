"""Judge functions that draw random numbers. Every call is made under the same seed."""

from dataclasses import replace

import torch
from torch import Tensor

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.isolation import next_draws, seed_everything
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.options import AnyFunction

_DRAWS, _DRAWS_WHEN_BIG, _BIG = 200, 10, 20_000


def with_randomness(bench: Bench, case: Case) -> Bench:
    seed_everything(bench.options.seed, case.device)
    undisturbed = next_draws(case.device)
    bench.run(case, bench.reference)
    random = next_draws(case.device) != undisturbed
    for function in dict.fromkeys([bench.reference, None] if random else [bench.reference]):
        if not bench.same_outputs(bench.run(case, function), bench.run(case, function)):
            raise Unusable(
                "The result changes from call to call under the same seed. "
                "Draw from torch's global generator, so that the draw can be repeated."
            )
    bench = replace(bench, random=random)
    if not random or bench.reference is None:
        return bench
    draws = ((bench.run(case, None, n), bench.run(case, bench.reference, n)) for n in range(3))
    if all(bench.same_outputs(*pair) for pair in draws) or not _same_distribution(bench, case):
        return bench
    # Another way to draw the same thing. Its gradient must fit its own draw.
    return replace(bench, reference=None, guide=bench.options.surrogate)


def _same_distribution(bench: Bench, case: Case) -> bool:
    """Compare the outputs' sizes and spread over many draws, allowing six standard errors."""

    def moments(function: AnyFunction | None) -> Tensor:
        rows = []
        for n in range(_DRAWS if case.size <= _BIG else _DRAWS_WHEN_BIG):
            outputs = bench.run(case, function, n).outputs
            flat = torch.cat([out.detach().flatten() for out in outputs if isinstance(out, Tensor)])
            flat = (flat.abs() if flat.is_complex() else flat).float()
            first, second = flat[0], flat[min(1, len(flat) - 1)]
            # The last two tell one draw for each entry from one draw for them all.
            rows.append(
                [
                    flat.mean(),
                    flat.abs().mean(),
                    flat.square().mean(),
                    flat.mean() ** 2,
                    first * second,
                ]
            )
        return torch.stack([torch.stack(row) for row in rows])

    def shapes(function: AnyFunction | None) -> list[object]:
        return [getattr(out, "shape", None) for out in bench.run(case, function).outputs]

    if shapes(None) != shapes(bench.reference) or not any(
        map(is_continuous, bench.run(case).outputs)
    ):
        return False
    mine, theirs = moments(None), moments(bench.reference)
    error = ((mine.var(0) + theirs.var(0)) / len(mine)).sqrt()
    return bool(((mine.mean(0) - theirs.mean(0)).abs() <= 6 * error + 1e-6).all())
