"""A click model on a published Criteo dataset: python examples/keras_clicks.py DATASET"""

import sys

import keras

from shardmill.loaders import open_dataset
from shardmill.loaders.tensorflow import as_tf_dataset

BUCKETS = 1000


def main(dataset: str) -> None:
    train, test = (open_dataset(dataset, split=split) for split in ("train", "test"))

    keras.utils.set_random_seed(0)
    features = train.metadata["features"]
    floats, columns = (features[name]["length"] for name in ("den_fea", "spa_fea"))
    dense, ids = keras.Input((floats,)), keras.Input((columns,), dtype="int64")
    # Each column has its own range of embedding rows.
    rows = ids % BUCKETS + keras.ops.arange(columns, dtype="int64") * BUCKETS
    embedded = keras.layers.Flatten()(keras.layers.Embedding(columns * BUCKETS, 4)(rows))
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()([dense, embedded]))
    model = keras.Model((dense, ids), keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile("adam", "binary_crossentropy", weighted_metrics=[keras.metrics.AUC(name="auc")])

    model.fit(
        as_tf_dataset(train, 512, shuffle=True, last_batch="drop"),
        epochs=2,
        verbose=2,
        shuffle=False,
    )
    # Padding has no weight, so each test row counts exactly once.
    scores = model.evaluate(as_tf_dataset(test, 512, last_batch="pad"), verbose=0, return_dict=True)
    print(f"test AUC {scores['auc']:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
