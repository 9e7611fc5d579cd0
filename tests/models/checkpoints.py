"""Writes files in PyTorch's two formats by hand, so that each field can be made wrong."""

import io
import pickle
import zipfile

import numpy as np


def plain(value):
    """The opcodes that push a built-in value."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 2)
    pickler.fast = True
    pickler.dump(value)
    return stream.getvalue()[2:-1]


def name(path):
    return "c{}\n{}\n".format(*path.rsplit(".", 1)).encode()


def call(path, *args):
    return name(path) + b"(" + b"".join(args) + b"tR"


def mapping(**items):
    pairs = b"".join(plain(key) + value for key, value in items.items())
    return call("collections.OrderedDict") + b"(" + pairs + b"u"


def module(path, **state):
    return name(path) + b")\x81" + mapping(**state) + b"b"


def tensor(shape=(2, 3), strides=(3, 1), offset=0, key="0", view=None):
    fields = plain("storage"), name("torch.FloatStorage"), plain(key), plain("cpu"), plain(12)
    storage = b"(" + b"".join(fields) + plain(view) + b"tQ"
    return call("torch._utils._rebuild_tensor_v2", storage, *map(plain, (offset, shape, strides)))


STORAGE = np.arange(12, dtype="<f4")


def zipped(root, compression=zipfile.ZIP_STORED, **members):
    stream = io.BytesIO()
    members = {"data.pkl": b"\x80\x02" + root + b".", "data/0": STORAGE.tobytes()} | members
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for member, content in members.items():
            archive.writestr(f"archive/{member}", content)
    return stream.getvalue()


def legacy(root):
    header = plain(0x1950A86A20F9469CFC6C), plain(1001), plain({"little_endian": True})
    pickles = b"".join(b"\x80\x02" + part + b"." for part in (*header, root, plain(["0"])))
    return pickles + len(STORAGE).to_bytes(8, "little") + STORAGE.tobytes()


NETWORK = mapping(
    epoch=plain(-1),
    ema=plain(None),
    model=module(
        "models.yolo.Model",
        stride=tensor(),
        _buffers=mapping(anchors=tensor((3, 2), (1, 3), offset=6)),
        _modules=mapping(
            conv=module(
                "torch.nn.modules.conv.Conv2d",
                _parameters=mapping(
                    weight=call("torch._utils._rebuild_parameter", tensor()), bias=plain(None)
                ),
            )
        ),
    ),
)
