"""The kernels as torch operators, so that `torch.compile` and `torch.export` see each as one node.

An eager call skips the operator, whose dispatch would cost as much as a small chain does.
"""

import functools
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ...derivatives import Function, FunctionCtx, when_traced

_SCORES = 4  # the leading arguments that take a gradient: emissions, transitions, start and end


def _operator(name: str, function: Callable[..., object], empty: Callable[..., object]) -> torch.library.CustomOpDef:
    @functools.wraps(function)
    def run(*arguments: object) -> object:
        return tree_map(Tensor.contiguous, function(*arguments))  # the compiler relies on the strides of `empty`

    operator = torch.library.custom_op(f"hf_structured::chain_{name}", run, mutates_args=())
    operator.register_fake(empty)
    return operator


def opaque(empty: Callable[..., object]) -> Callable[[Function], Function]:
    """For a function without gradient. `empty` takes its arguments, and gives empty tensors shaped as its result."""

    def decorate(function: Function) -> Function:
        operator = _operator(function.__name__, function, empty)

        def detached(*arguments: Tensor) -> object:
            return operator(*[scores.detach() for scores in arguments[:_SCORES]], *arguments[_SCORES:])

        return when_traced(detached, function)

    return decorate


def differentiable(empty: Callable[..., Tensor]) -> Callable[[Function], Function]:
    """Likewise, with first derivatives. The backward pass runs the function again, under autograd."""

    def decorate(function: Function) -> Function:
        def gradients(grad: Tensor, arguments: list[Tensor]) -> list[Tensor]:
            # Inside an operator, torch has switched autograd off.
            autograd = torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False)
            with autograd, torch.enable_grad():
                scores = [table.detach().requires_grad_() for table in arguments[:_SCORES]]
                found = torch.autograd.grad(cast(Tensor, function(*scores, *arguments[_SCORES:])), scores, grad)
            return [table.clone() for table in found]  # results may not share memory

        def empty_gradients(grad: Tensor, arguments: list[Tensor]) -> list[Tensor]:
            return [table.new_empty(table.shape) for table in arguments[:_SCORES]]

        def save(ctx: FunctionCtx[None], inputs: tuple[Tensor, ...], output: Tensor) -> None:
            ctx.save_for_backward(*inputs)

        def backward(ctx: FunctionCtx[None], grad: Tensor) -> tuple[Tensor | None, ...]:
            return *pull_back(grad, list(ctx.saved_tensors)), *[None] * (len(ctx.saved_tensors) - _SCORES)

        operator = _operator(function.__name__, function, empty)
        pull_back = _operator(f"{function.__name__}_backward", gradients, empty_gradients)
        operator.register_autograd(backward, setup_context=save)
        return when_traced(operator, function)

    return decorate
