"""Whether a user's module allows a bundle, in which one copy of it computes for all the runs.

It does if it is a plain function of its parameters and its input. That is tried on copies, beside plain autograd.
"""

import pickle
import random
import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from lae.config.sharing import SMALL_STEP
from lae.engine import attributes
from lae.engine.bundle import Bundle
from lae.engine.learner import Learner
from lae.engine.models import Autoencoder
from lae.engine.randomness import seeded


def trains_alike_in_a_bundle(learners: list[Learner]) -> bool:
    """And whether it is small enough to gain from one. The runs themselves are left as they are."""
    lead = learners[0]
    x = lead.tensors.held("train")
    assert x is not None
    x = x[: lead.spec.batch_size]
    if x.is_cpu and sum(map(Tensor.numel, lead.parameters)) * len(x) > 2 * SMALL_STEP:
        return False
    if not all(weight.is_floating_point() and weight.is_contiguous() for weight in lead.parameters):
        return False
    try:
        with seeded(0), warnings.catch_warnings(action="error"):  # vmap warns where it falls back on a loop
            return _rehearse(learners, x)
    except Exception:  # such as vmap's refusal of a random number, or of a branch on the data
        return False


def _rehearse(learners: list[Learner], x: Tensor) -> bool:
    loss = learners[0].loss
    copies = [learner.copy_of_model() for learner in learners]
    parameters = [[weight for weight in copy.parameters() if weight.requires_grad] for copy in copies]
    expected = []
    for copy, weights in zip(copies, parameters, strict=True):
        for weight in weights:  # the runs may be equal now, and will not stay so
            weight.detach().add_(torch.randn(weight.shape).to(weight), alpha=0.01)
        before = _state(copy)
        with torch.enable_grad():
            loss(copy.train(), x.clone()).backward()
        with torch.no_grad():
            loss(copy.eval(), x.clone())
        if _state(copy) != before:
            return False
        expected.append(parameters_to_vector([weight.grad for weight in weights]))

    bundle = Bundle(parameters, learners[0].copy_of_model(), loss)
    found = bundle.gradients(x.repeat(len(copies), 1, 1))
    wanted = torch.stack(expected)
    return bool(((found - wanted).norm(dim=1) <= 1000 * torch.finfo(x.dtype).eps * wanted.norm(dim=1)).all())


def _state(model: Autoencoder) -> bytes:
    """All that a call could change."""
    weights = [weight.cpu().numpy() for weight in model.state_dict().values()]
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002
    return pickle.dumps((weights, attributes.save(model), generators))
