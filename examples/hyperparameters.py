"""A hyperparameter search on leased cores: which support vector machine reads digits best?

Only the import of fallow.joblib and the `with` line differ from the script for a laptop.
"""

import argparse

import joblib
from scipy.stats import loguniform
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import fallow.joblib  # noqa: F401


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--workers", type=int, default=64, help="1 runs it in this process")
    arguments = parser.parse_args()

    images, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(images / 16, digits, random_state=0)
    search = RandomizedSearchCV(
        make_pipeline(PCA(svd_solver="full"), SVC()),
        {
            "pca__n_components": range(8, 49),
            "svc__C": loguniform(0.1, 1000),
            "svc__gamma": loguniform(0.001, 1),
        },
        n_iter=arguments.candidates,
        random_state=0,
    )
    with joblib.parallel_backend("fallow", n_jobs=arguments.workers):
        search.fit(train, train_digits)

    for name, value in sorted(search.best_params_.items()):
        print(f"{name}: {value:.3g}")
    print(f"accuracy in cross-validation: {search.best_score_:.4f}")
    print(f"accuracy on held-out images: {search.score(test, test_digits):.4f}")


if __name__ == "__main__":
    main()
