"""Fifty steps of molecular dynamics with OpenMM, for N atoms of liquid argon with a cut-off.

python openmm_argon.py N
"""

import math
import sys

import numpy as np
import openmm

SPACING_NM, CUTOFF_NM, STEPS = 0.37, 0.85, 50


def main(n: int) -> int:
    side = math.ceil(n ** (1 / 3) - 1e-9)
    system, force = openmm.System(), openmm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*np.eye(3) * side * SPACING_NM)
    force.setNonbondedMethod(openmm.NonbondedForce.CutoffPeriodic)
    force.setCutoffDistance(CUTOFF_NM)
    for _ in range(n):
        system.addParticle(39.95)
        force.addParticle(0.0, 0.34, 0.996)
    system.addForce(force)

    integrator = openmm.LangevinMiddleIntegrator(90, 1, 0.004)
    integrator.setRandomNumberSeed(1)
    platform = openmm.Platform.getPlatformByName("OpenCL")
    context = openmm.Context(system, integrator, platform, {"OpenCLPlatformIndex": "0", "DeviceIndex": "0"})
    context.setPositions(np.indices((side,) * 3).reshape(3, -1).T[:n] * SPACING_NM)
    context.setVelocitiesToTemperature(90, 1)
    integrator.step(STEPS)
    energy = context.getState(getEnergy=True).getPotentialEnergy()
    print(energy / n)
    return int(not energy.value_in_unit(energy.unit) < 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
