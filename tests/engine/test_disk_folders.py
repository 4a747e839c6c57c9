"""Which folder is blamed when a volume becomes low between two walks."""

import os

from dsh_a2a.engine.disk.folders import Folder
from dsh_a2a.engine.disk.volumes import Volumes

MB = 1 << 20


async def test_only_the_folder_that_filled_the_volume_has_added_while_it_was_low(tmp_path, monkeypatch):
    def statvfs(_):
        free = 10 * MB - sum(file.stat().st_size for file in tmp_path.glob("*/*"))
        return os.statvfs_result((1, 1, 10 * MB, free, free, 1000, 1000, 1000, 0, 255))

    async def write(**sizes):
        for name, size in sizes.items():
            with open(tmp_path / name / "file", "ab") as file:
                file.write(os.urandom(size))
        for folder in folders:
            await folder.measure()
        return [round(folder.amount.added_while_low / MB, 1) for folder in folders]

    monkeypatch.setattr(os, "statvfs", statvfs)
    volumes = Volumes()
    folders = [Folder(tmp_path / name, volumes) for name in ("bob", "alice")]
    for folder in folders:
        folder.path.mkdir()
    assert await write() == [0, 0]
    assert await write(bob=2 * MB, alice=15 * MB // 2) == [0, 7.5]
    assert await write(bob=MB // 5) == [0.2, 7.5]
