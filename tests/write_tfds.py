"""Has TFDS itself write a tiny data set: FOLDER FILE_FORMAT.

`fixtures/tfrecord` is this script's output, since writing that format needs TensorFlow.
"""

import io
import sys

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

tfds.core.utils.gcs_utils._is_gcs_disabled = True


class Shades(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "image/filename": tfds.features.Text(),
            "attributes": {"Smiling": np.bool_},
            "landmarks": {"nose_x": np.int64},
            "gender": tfds.features.ClassLabel(names=["female", "male"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        return {"train": self._generate_examples(range(8)), "test": self._generate_examples([8, 9])}

    def _generate_examples(self, numbers):
        for i in numbers:
            Image.new("RGB", (16, 16), (10 * i, 90, 200)).save(image := io.BytesIO(), "PNG")
            image.seek(0)
            yield i, {
                "image": image,
                "image/filename": f"{i}.png",
                "attributes": {"Smiling": i % 2 == 1},
                "landmarks": {"nose_x": i % 2},
                "gender": i // 2 % 2,
            }  # fmt: skip


def write(folder, file_format):
    builder = Shades(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


if __name__ == "__main__":
    write(*sys.argv[1:])
