"""Small trees in each source's real layout.

Image i has the red value 10·i, Smiling = i % 2 and Male = i // 2 % 2, so that a test can tell
whether every label stayed with its image.
"""

import datetime
import shutil
from pathlib import Path

import numpy as np
import scipy.io

from tests.builders import save, shade

COUNT = 8


def smiling(i):
    return i % 2


def male(i):
    return i // 2 % 2


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def plain(root):
    for i in range(COUNT):
        save(root / "images" / f"{i}.png", shade(10 * i))
    write(
        root / "labels.csv",
        "file,Smiling,Male",
        *(f"images/{i}.png,{smiling(i)},{male(i)}" for i in range(COUNT)),
    )


def zipped(root):
    plain(root / "unpacked" / "my faces")
    write(root / "unpacked/__MACOSX/my faces/images/._0.png", "junk")
    return shutil.make_archive(root / "faces", "zip", root / "unpacked")


def _celeba_list(path, names):
    def row(i):
        flags = male(i), smiling(i), i % 3 == 0, i < 4, smiling(i)
        return " ".join(f"{2 * flag - 1:2d}" for flag in flags)

    header = "Male Mouth_Slightly_Open No_Beard Young Smiling "
    write(path, str(len(names)), header, *(f"{name} {row(i)}" for i, name in names.items()))


def celeba(root):
    names = {i: f"{i + 1:06d}.jpg" for i in range(COUNT)}
    for i, name in names.items():
        save(root / "Img/img_align_celeba" / name, shade(10 * i, (218, 178)))
    _celeba_list(root / "Anno/list_attr_celeba.txt", names)
    write(root / "Eval/list_eval_partition.txt", *(f"{n} {2 * (i == 7)}" for i, n in names.items()))


def celeba_as_downloaded(root):
    celeba(root)
    shutil.make_archive(root / "Img/img_align_celeba", "zip", root / "Img", "img_align_celeba")
    shutil.rmtree(root / "Img/img_align_celeba")
    write(root / "Img/img_celeba.7z/img_celeba.7z.001", "unaligned")


def celeba_from_kaggle(root):
    for i in range(COUNT):
        save(root / f"img_align_celeba/img_align_celeba/{i + 1:06d}.jpg", shade(10 * i))
    rows = (f"{i + 1:06d}.jpg,{2 * male(i) - 1},{2 * smiling(i) - 1}" for i in range(COUNT))
    write(root / "list_attr_celeba.csv", "image_id,Male,Smiling", *rows)
    write(root / "list_bbox_celeba.csv", "image_id,x_1", "000001.jpg,3")


def celeba_hq(root, first=0):
    for i in range(COUNT):
        save(root / f"CelebA-HQ-img/{i + first}.jpg", shade(10 * i))
    save(root / "CelebAMask-HQ-mask-anno/0/00000_hair.png", shade(0))
    _celeba_list(root / "CelebAMask-HQ-attribute-anno.txt", {i: f"{i}.jpg" for i in range(COUNT)})


def celeba_hq_from_one(root):
    celeba_hq(root, first=1)


def celeba_hq_by_mapping(root):
    names = {i: f"{90 - 7 * i:06d}.jpg" for i in range(COUNT)}
    for i in names:
        save(root / f"images/{i:05d}.jpg", shade(10 * i))
    _celeba_list(root / "list_attr_celeba.txt", dict(reversed(names.items())))
    rows = (f"{i}   {int(name[:6]) - 1}   {name}" for i, name in names.items())
    write(root / "CelebA-HQ-to-CelebA-mapping.txt", "idx   orig_idx   orig_file", *rows)


def tfds_array_record(root):
    from tests import write_tfds

    write_tfds.write(root, "array_record")


def tfds_tfrecord(root):
    shutil.copytree(Path(__file__).parent / "fixtures/tfrecord", root, dirs_exist_ok=True)


def casia(root):
    for i in range(COUNT):
        save(root / f"s2/VIS_128x128/{i:05d}/001.jpg", shade(10 * i))
        save(root / f"s2/VIS/{i:05d}/001.jpg", shade(255, (48, 64)))
        for shot in (1, 2):
            save(
                root / f"s2/NIR_128x128/{i:05d}/00{shot}.bmp",
                np.full((16, 16, 3), 10 * i, np.uint8),
            )
    write(root / "protocols/vis_train_1.txt", r"s2\VIS\00001\001.jpg")
    rows = (f"{i},{male(i)},{smiling(i)},{i % 3 == 0}" for i in range(COUNT))
    write(root / "subjects.csv", "subject,Male,Smiling,Eye_Glasses", *rows)


def casia_by_image(root):
    casia(root)
    shots = ("VIS", "001.jpg"), ("NIR", "001.bmp"), ("NIR", "002.bmp")
    rows = (
        rf"s2\{kind}\{i:05d}\{n},{male(i)},{smiling(i)}" for i in range(COUNT) for kind, n in shots
    )
    write(root / "subjects.csv", "file,Male,Smiling", *rows)


def arl(root):
    for i in range(COUNT):
        save(root / f"Registered/Visible/IOD87_B/A{i:02d}_IOD87_B_VI_f01.png", shade(10 * i))
        for offset, kind in enumerate(("S0", "S1", "S2", "DP")):
            pixels = np.full((16, 16), 10 * i + offset, np.uint8)
            save(root / f"Registered/Polarimetric/A{i:02d}_R1_B_{kind}_f01.png", pixels)
    rows = (
        f"A{i:02d},{male(i)},{smiling(i)},{i % 3 == 0},{i > 2},{i < 5},{smiling(i)}"
        for i in range(COUNT)
    )
    write(root / "subjects.csv", "subject,Male,Mouth_Open,Mustache,No_Beard,Young,Smiling", *rows)


def imdb_wiki(root, box=(2.0, 2, 14, 14)):
    """Beyond the good eight: no face, a low score, two faces, and an impossible age."""
    count = COUNT + 4
    paths = np.array([f"0{i % 2}/nm{i}.jpg" for i in range(count)], object)
    for i, path in enumerate(paths):
        save(root / "wiki_crop" / path, shade(10 * i))
    boxes = np.empty(count, object)
    boxes[:] = [np.array([box], float)] * count
    # In mid-2000 the odd ones have just turned 19, and the even ones are about to.
    born = [datetime.date(1981, 7, 2 - i % 2).toordinal() + 366 for i in range(count - 1)]
    record = {
        "dob": np.array([*born, 30]),
        "photo_taken": np.full(count, 2000),
        "full_path": paths,
        "gender": np.array([np.nan, *map(male, range(1, count))]),
        "name": np.array([f"Person {i}" for i in range(count)], object),
        "face_location": boxes,
        "face_score": np.array([*[3.0] * COUNT, -np.inf, 0.5, 3, 3]),
        "second_face_score": np.array([*[np.nan] * (COUNT + 2), 1.5, np.nan]),
    }
    scipy.io.savemat(root / "wiki_crop/wiki.mat", {"wiki": record})


def wiki_tar(root):
    imdb_wiki(root)
    archive = shutil.make_archive(root / "wiki_crop", "tar", root, "wiki_crop")
    shutil.rmtree(root / "wiki_crop")
    return archive


def folder_of_tars(root):
    """The labels are in a tar of their own, as in imdb_meta.tar."""
    imdb_wiki(root / "unpacked")
    (root / "unpacked/wiki").mkdir()
    (root / "unpacked/wiki_crop/wiki.mat").rename(root / "unpacked/wiki/wiki.mat")
    for name in ("wiki", "wiki_crop"):
        shutil.make_archive(root / name, "tar", root / "unpacked", name)
    shutil.rmtree(root / "unpacked")


def imdb_clean(root):
    header = "filename,age,gender,x_min,y_min,x_max,y_max,head_roll,head_yaw,head_pitch"
    for i in range(COUNT):
        save(root / f"imdb-clean-1024/0{i % 2}/nm{i}.jpg", shade(10 * i, (24, 32)))
    rows = [
        f"0{i % 2}/nm{i}.jpg,{20 + 5 * i},{'FM'[male(i)]},8,4,24,20,0.1,2,3" for i in range(COUNT)
    ]
    write(root / "imdb_train_new_1024.csv", header, *rows[:6])
    write(root / "imdb_valid_new_1024.csv", header, rows[6])
    write(root / "imdb_test_new_1024.csv", header, rows[7])


def utkface(root):
    for i in range(COUNT):
        save(
            root / f"UTKFace/{20 + 5 * i}_{1 - male(i)}_2_2017010915055733{i}.jpg.chip.jpg",
            shade(10 * i),
        )
    save(root / "UTKFace/61_1_20170109150557335.jpg.chip.jpg", shade(80))


def fairface(root):
    ages = "0-2", "10-19", "20-29", "more than 70"
    for split, numbers in (("train", range(6)), ("val", (6, 7))):
        rows = []
        for n, i in enumerate(numbers, 1):
            save(root / split / f"{n}.jpg", shade(10 * i))
            rows.append(
                f"{split}/{n}.jpg,{ages[i % 4]},{('Female', 'Male')[male(i)]},White,{i < 3}"
            )
        write(root / f"fairface_label_{split}.csv", "file,age,gender,race,service_test", *rows)


def three_modalities(root):
    """The third is simulated: 16-bit grey that fills only a narrow band."""
    for i in range(COUNT):
        save(root / f"visible/{i}.png", shade(10 * i))
        save(root / f"nir/{i}.png", np.full((16, 16), 10 * i, np.uint8))
        if i < 5:
            save(
                root / f"simulated/{i}.tif",
                7000 + 20 * i + np.tile(np.arange(16, dtype=np.uint16), (16, 1)),
            )
    write(
        root / "labels.csv",
        "file,Smiling,Male",
        *(f"{i}.png,{smiling(i)},{male(i)}" for i in range(COUNT)),
    )
