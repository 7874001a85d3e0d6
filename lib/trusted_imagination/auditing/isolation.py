"""Run a user's model, then put back whatever that changed."""

import contextlib
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

# Code that names no model of the user's, so its globals and classes are not searched.
LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "trusted_imagination"}
LARGEST_LOOSE = 2**28  # bytes. A larger tensor outside any module is a data set, and is not copied


class Snapshot:
    """The modules and tensors that `root` can reach. It takes their size in main memory."""

    def __init__(self, root: object) -> None:
        found = list(_reachable(root))
        self.modules = [each for each in found if isinstance(each, nn.Module)]
        self._modules = [_SavedModule(module) for module in self.modules]
        held = {id(each) for saved in self._modules for each in saved.tensors.values()}
        self._tensors = {
            id(each): _SavedTensor(each)
            for each in found
            if type(each) in (Tensor, nn.Parameter) and each.layout == torch.strided
            if not each.is_meta and (id(each) in held or each.nbytes <= LARGEST_LOOSE)
        }

    def changed(self) -> list[nn.Module]:
        """The modules whose tensors have been written to or replaced since."""
        written = {key for key, saved in self._tensors.items() if saved.changed()}
        return [saved.module for saved in self._modules if saved.changed(written)]

    def restore(self) -> None:
        changed = {*map(id, self.changed())}
        for module in self._modules:
            module.restore(whole=id(module.module) in changed)
        with torch.inference_mode():  # which may write to any tensor
            for tensor in self._tensors.values():
                tensor.restore()


@contextlib.contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Evaluation mode for a while. `.eval()` may do more, such as merge weights."""
    training = [each for each in modules if each.training]
    try:
        for each in training:
            each.training = False
        yield
    finally:
        for each in training:
            each.training = True


class _SavedTensor:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.data, self.requires_grad = tensor, tensor.data, tensor.requires_grad
        self.values = self.data.to("cpu", copy=True)
        self.grad = (
            _SavedTensor(tensor.grad) if tensor.is_leaf and tensor.grad is not None else None
        )

    def changed(self) -> bool:
        now, then = self.tensor.data.cpu(), self.values
        if (self.tensor.device, now.dtype, now.shape) != (self.data.device, then.dtype, then.shape):
            return True
        return not (now.equal(then) or now.isclose(then, 0, 0, equal_nan=True).all())

    def restore(self) -> None:
        if self.changed():  # writing would invalidate a graph that the user holds
            self.tensor.data = self.data.copy_(self.values)
        if self.tensor.is_leaf:
            if self.grad:
                self.grad.restore()
            self.tensor.grad = self.grad.tensor if self.grad else None
            self.tensor.requires_grad_(self.requires_grad)


class _SavedModule:
    def __init__(self, module: nn.Module) -> None:
        self.module, self.training, self.tensors = module, module.training, _own_tensors(module)
        self.attributes = dict(vars(module))
        # Among these are its tables of parameters and buffers.
        self.tables = [(each, dict(each)) for each in vars(module).values() if type(each) is dict]

    def changed(self, written: set[int]) -> bool:
        then, now = (
            {*map(id, each.values())} for each in (self.tensors, _own_tensors(self.module))
        )
        return bool(then != now or then & written)

    def restore(self, *, whole: bool) -> None:
        """With its tensors go all its attributes, because a cache and its length must agree."""
        for table, saved in [(vars(self.module), self.attributes), *self.tables] if whole else []:
            table.clear()
            table.update(saved)
        self.module.training = self.training


def _own_tensors(module: nn.Module) -> dict[str, Tensor]:
    loose = {name: each for name, each in vars(module).items() if isinstance(each, Tensor)}
    return dict([*module.named_parameters(recurse=False), *module.named_buffers("", False)]) | loose


def _reachable(root: object) -> Iterator[Any]:
    """Through attributes, containers, closures, partials, and the globals that code names."""
    seen, waiting = {}, [root]
    while waiting:
        each: Any = waiting.pop()
        if id(each) in seen:
            continue
        seen[id(each)] = each  # held, so that no id is used twice
        kind = type(each)
        if issubclass(kind, nn.Module | Tensor):
            yield each
        if issubclass(kind, nn.Module):  # TorchScript keeps them out of the collector's sight
            waiting += [*each.children(), *_own_tensors(each).values()]
        if kind is types.FunctionType:
            waiting += _named_by(each)
        elif issubclass(kind, type):
            waiting += [] if _is_library(each.__module__) else gc.get_referents(each)
        elif not issubclass(kind, Tensor | types.ModuleType | types.FrameType):
            waiting += gc.get_referents(each)


def _named_by(function: types.FunctionType) -> list[object]:
    found = gc.get_referents(*function.__closure__ or ())
    found += [function.__defaults__, function.__kwdefaults__]
    if _is_library(function.__globals__.get("__name__")):
        return found
    names, codes = set(), [function.__code__]
    for code in codes:
        names |= {*code.co_names}
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    found += [function.__globals__.get(name) for name in names]
    searched = set()
    for each in found:  # as in `package.module.model`
        if isinstance(each, types.ModuleType) and each not in searched:
            searched.add(each)
            found += [] if _is_library(each.__name__) else [vars(each).get(name) for name in names]
    return found


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES
