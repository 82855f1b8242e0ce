"""EVL written out step by step in NumPy and stock torch: the twins of the fast kernels and layers."""

import numpy as np
import torch
from torch.nn import functional as F

from pipeline.models.evl.layout import DPT, VIT
from pipeline.models.geometry.lenses import fisheye_pixel
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.volumes.grid import CORNER, voxel_centres


def masks(voxel_from_world, cameras, frames, side):
    """The point mask and the free mask, with torch's own random numbers."""
    size = 4 / side
    origins = np.repeat(transform(voxel_from_world, cameras[:, :3, 3]), [len(rows) for rows in frames], axis=0)
    points = transform(voxel_from_world, np.concatenate(frames).astype(np.float64))
    origins, points = (rows[~np.isnan(points).any(axis=1)] for rows in (origins, points))
    lengths = np.linalg.norm(points - origins, axis=1)
    rays = (points - origins) / lengths[:, None]
    planes = (np.array([CORNER + size / 2, CORNER + 4 - size / 2])[:, None] - origins) / rays
    crossings = np.stack([planes.min(axis=0).max(axis=1), planes.max(axis=0).min(axis=1)])
    counted = (crossings > 0.01) & (crossings < 10) & (crossings[0] <= crossings[1])
    near = np.where(counted.all(axis=0), crossings[0], 0.01)
    span = np.minimum(np.where(counted, crossings, -np.inf).max(axis=0), lengths - size * np.sqrt(3)) - near
    jitter = torch.rand(len(rays), 16, generator=torch.Generator().manual_seed(0)).numpy()
    jitter[:, -1] = 0
    keep = span >= 0.001
    depths = near[keep, None] + span[keep, None] * (np.arange(16) / 15 + jitter[keep] / 16)
    return _mask(points, side), _mask((origins[keep, None] + depths[..., None] * rays[keep, None]).reshape(-1, 3), side)


def _mask(points, side):
    index, mask = np.floor((points - CORNER) * side / 4).astype(int), np.zeros((side,) * 3, np.uint8)
    x, y, z = index[((index >= 0) & (index < side)).all(axis=1)].T
    mask[z, y, x] = 1
    return mask


def pixels(camera_from_voxel, camera, side):
    """Each voxel centre's u and v in each frame, and whether EVL counts it as seen."""
    x, y, z = np.moveaxis(transform(camera_from_voxel, voxel_centres(side).reshape(-1, 3)), -1, 0)
    u, v = fisheye_pixel(x, y, z, camera.params)
    in_circle = np.hypot(u - camera.params[1], v - camera.params[2]) < camera.valid_radius
    return u, v, in_circle & (z > 0) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= camera.width - 1)


def lift(features, evidence, world_from_sensor, camera):
    """Features (T, C, S, S) and the camera of that size to the neck's input (C + 2, N, N, N)."""
    side = len(evidence.counts)
    u, v, seen = pixels(invert(world_from_sensor) @ evidence.world_from_voxel, camera, side)
    places = torch.tensor(np.stack([u, v], axis=-1) - 0.5).float() * 2 / (camera.width - 1) - 1
    samples = F.grid_sample(features, places[:, None], padding_mode="border", align_corners=True)[:, :, 0]
    mean = (samples.numpy() * seen[:, None]).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return torch.tensor(np.r_[mean.reshape(-1, side, side, side), [evidence.occ_input, evidence.free_input]]).float()


class PlainEvl:
    def __init__(self, weights):
        self.weights = weights

    def layer(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def conv(self, name, x, stride=1):
        weight, bias = self.layer(name)
        return (F.conv2d if x.ndim == 4 else F.conv3d)(x, weight, bias, stride, weight.shape[-1] // 2)

    def batch_norm(self, name, x):
        return F.batch_norm(x, *(self.weights[f"{name}.running_{kind}"] for kind in ("mean", "var")), *self.layer(name))

    def layer_norm(self, name, x):
        return F.layer_norm(x, (768,), *self.layer(VIT + name), 1e-6)

    def tokens(self, images):
        n, own = -(-images.shape[1] // 14), lambda name: self.weights[VIT + name]
        x = torch.tensor(np.rot90(images, -1, (1, 2)).copy()).permute(0, 3, 1, 2) / 255
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        x = F.conv2d(
            (F.interpolate(x, 14 * n, mode="bilinear") - mean) / std, *self.layer(VIT + "patch_embed.proj"), 14
        )
        x = x + F.interpolate(own("pos_embed")[:, 1:].mT.reshape(1, 768, 37, 37), n, mode="bicubic", antialias=True)
        prefix = torch.cat([own("cls_token") + own("pos_embed")[:, :1], own("register_tokens")], 1)
        x = torch.cat([prefix.expand(len(x), -1, -1), x.flatten(2).mT], 1)
        for index in range(12):
            at = f"blocks.{index}."
            qkv = F.linear(self.layer_norm(at + "norm1", x), *self.layer(VIT + at + "attn.qkv"))
            q, k, v = qkv.reshape(len(x), -1, 3, 12, 64).permute(2, 0, 3, 1, 4)
            mixed = ((q @ k.mT / 8).softmax(-1) @ v).transpose(1, 2).flatten(2)
            x = x + own(at + "ls1.gamma") * F.linear(mixed, *self.layer(VIT + at + "attn.proj"))
            hidden = F.gelu(F.linear(self.layer_norm(at + "norm2", x), *self.layer(VIT + at + "mlp.fc1")))
            x = x + own(at + "ls2.gamma") * F.linear(hidden, *self.layer(VIT + at + "mlp.fc2"))
            if index in (2, 5, 8, 11):
                yield self.layer_norm("norm", x)[:, 5:].mT.reshape(-1, 768, n, n).rot90(1, (2, 3))

    def features(self, images):
        """Stored uint8 images (T, S, S, 3) to (T, C, 16n, 16n)."""
        a = [self.conv(f"{DPT}conv_{i}", tap) for i, tap in enumerate(self.tokens(images))]
        for i, (stride, padding) in enumerate([(4, 0), (2, 1)]):
            a[i] = F.pad(F.conv_transpose2d(a[i], *self.layer(f"{DPT}resample_conv{i}"), stride, padding), (0, 1, 0, 1))
        a[2:] = self.conv(DPT + "resample_conv2", a[2]), self.conv(DPT + "resample_conv3", a[3], 2)

        def unit(i, number, x):
            name = f"{DPT}ref_{i}.resConfUnit{number}.conv."
            return x + self.conv(name + "2", self.conv(name + "0", x).relu()).relu()

        y = unit(3, 2, a[3])
        for i in (2, 1, 0):
            y = unit(i, 2, unit(i, 1, a[i]) + _up(y, a[i].shape[-1]))
        return self.conv(DPT + "conv_final", _up(self.conv(DPT + "conv_up1", _up(y)).relu()))

    def volumes(self, voxel_feat):
        x, outputs = voxel_feat[None], {}
        for level in (1, 2, 3, 4):
            for index in (0, 1):
                at, stride = f"neck.block{level}.inv_bottles.{index}.", 2 if level > 1 and index == 0 else 1
                y = self.conv(at + "cnn3", self.conv(at + "cnn2", self.conv(at + "cnn1", x).relu(), stride).relu())
                outputs[level] = x = self.batch_norm(at + "norm", y + x if index else y)
        for level in (3, 2, 1):
            at = f"neck.fpn{level}."
            x = self.batch_norm(
                at + "norm", self.conv(at + "cnn_up", _up(x) + self.conv(at + "cnn_lat", outputs[level]))
            )

        def head(name):
            hidden = self.batch_norm(f"{name}_head.bn1", self.conv(f"{name}_head.conv1", x)).relu()
            return self.conv(f"{name}_head.conv2", hidden)[0]

        box, voxel = head("bbox"), 4 / x.shape[-1]
        return {
            "voxel_feat": voxel_feat,
            "neck_feat": x[0],
            "occ_pr": head("occ")[0].sigmoid(),
            "cent_pr": head("cent")[0].sigmoid(),
            "bbox_pr": torch.cat([0.1 + 5.9 * box[:3].sigmoid(), 2 * voxel * box[3:6].tanh(), 1.6 * box[6:].tanh()]),
            "clas_pr": head("clas").softmax(0),
        }


def _up(x, side=None):
    return F.interpolate(
        x, side or 2 * x.shape[-1], mode="bilinear" if x.ndim == 4 else "trilinear", align_corners=True
    )
