"""The quality of default settings on real sites. Run: python -m benchmarks.quality"""

import numpy as np

import hanse
from benchmarks import real_studies as real

SEEDS = range(10)


def metrics(study):
    return hanse.simulate(study.changed({"simulation.baselines": False})).metrics


def main():
    heart = metrics(real.flamby_heart())
    print(f"FLamby heart: accuracy {heart['accuracy']:.3f}, AUC {heart['auc']:.3f}")
    print(f"FLamby TCGA-BRCA: C-index {metrics(real.flamby_tcga())['c_index']:.3f}")

    ours, pooled = np.array([[metrics(s)["auc"], real.pooled_heart_auc(s)] for s in map(real.raw_heart, SEEDS)]).T
    gap = np.abs(ours - pooled).max()
    print(f"Raw heart files: AUC {ours.mean():.3f}, pooled {pooled.mean():.3f}, widest gap {gap:.4f}")
    for name in real.BRAIN_AGE:
        studies = [real.brain_age(name, seed) for seed in SEEDS]
        ours, pooled = np.array([[metrics(s)["mae"], real.pooled_age_error(s)] for s in studies]).T
        gap = np.abs(ours / pooled - 1).max()
        print(f"{name}: error {ours.mean():.2f} years, pooled {pooled.mean():.2f}, widest gap {gap:.1%}")


if __name__ == "__main__":
    main()
