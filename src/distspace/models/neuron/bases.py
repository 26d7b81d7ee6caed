"""Bases of ridges: neurons of given signs and directions, spread along the offset alone."""

from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.basis.basis import require_small_grid
from distspace.basis.envelopes import as_envelope
from distspace.support.arrays import Array


def ridge_bounds(inputs: int, outputs: int) -> Array:
    """Offsets reach one unit past the corners of the standard box."""
    reach = np.sqrt(inputs) + 1
    return np.array([(-1.0, 1.0)] * (outputs + inputs) + [(-reach, reach)])


def unit_directions(inputs: int, count: int, rng: np.random.Generator) -> Array:
    """Directions that differ by more than sign: evenly spaced in the plane, random beyond."""
    if inputs == 1:
        return np.ones((1, 1))
    if inputs == 2:
        angles = np.arange(count) * np.pi / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    directions = rng.normal(size=(count, inputs))
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def ridge_basis(a: Array, directions: Array, offsets: Array, scales: Any, shape: Any) -> Basis:
    """Components that are spread along the offset alone."""
    bounds = ridge_bounds(directions.shape[1], a.shape[1])
    centres = np.clip(np.column_stack([a, directions, offsets]), *bounds.T)
    widths = np.zeros_like(centres)
    widths[:, -1] = scales
    return Basis.at(bounds, centres, widths, shape)


def signed_basis(directions: Array, offsets: Array, scales: Any, shape: Any, outputs: int) -> Basis:
    """Each ridge with each sign on each output."""
    signs = np.concatenate([np.eye(outputs), -np.eye(outputs)])
    ridges = np.tile(np.arange(len(offsets)), len(signs))
    scales = np.broadcast_to(scales, offsets.shape)[ridges]
    a = signs.repeat(len(offsets), axis=0)
    return ridge_basis(a, directions[ridges], offsets[ridges], scales, shape)


def signed_grid(offsets: int, shape: Any, inputs: int, directions: int) -> Basis:
    if min(offsets - 1, inputs, directions) < 1:
        raise ValueError("a neuron's grid needs two or more offsets, and inputs and directions")
    axes = unit_directions(inputs, directions, np.random.default_rng(0))
    require_small_grid(2 * offsets * len(axes))
    # A margin lets the outermost components bend the function at the edge of the data.
    reach = np.sqrt(inputs) + min(1, 8 * np.sqrt(inputs) / offsets)
    places, spacing = np.linspace(-reach, reach, offsets, retstep=True)
    scale = spacing * as_envelope(shape).scale_per_spacing
    return signed_basis(axes.repeat(offsets, axis=0), np.tile(places, len(axes)), scale, shape, 1)
