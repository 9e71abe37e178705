//! A file system that is really full, whether by the node's own appends or by another program.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Node, eventually};

const RECORD_BYTES: usize = 200_000;

struct Mount(PathBuf);

impl Mount {
    fn in_folder(folder: &Path) -> Self {
        let path = folder.join("disk");
        std::fs::create_dir(&path).unwrap();
        let mount = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=48m", "tmpfs"])
            .arg(&path)
            .status();
        assert!(mount.unwrap().success());
        Self(path)
    }

    /// As another program would, it takes all that is left.
    fn fill(&self) {
        let mut file =
            std::fs::File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

async fn on_a_small_disk() -> (Mount, Node) {
    let mut node = Node::new("--meta-url sqlite:disk/meta.db --storage file://disk/objects");
    let mount = Mount::in_folder(node.folder.path());
    node.start().await;
    (mount, node)
}

/// Records that no compression shrinks, and that the streams share objects for.
async fn append(node: &Node, index: u64) -> u16 {
    let mut random = fastrand::Rng::with_seed(index);
    let body = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(RECORD_BYTES));
    node.send(&format!("POST /s/{}\nPico-Create: true", index % 3), body).await.status
}

/// Deletes one stream and trims another, after which there is room, and the third is whole.
async fn frees_room(node: &Node, count: u64) {
    let kept = || node.stream("/s/0");
    assert_eq!(crate::harness::bodies(&kept()).await.len() as u64, count.div_ceil(3));
    node.http("DELETE /s/1").await.is(204, "");
    node.http("POST /s/2\nPico-Trim-Seq: 1000").await.is(200, "");
    for index in 0..count / 4 {
        eventually(async || append(node, index * 3).await == 200).await;
    }
    assert_eq!(crate::harness::bodies(&kept()).await.len() as u64, count.div_ceil(3) + count / 4);
    node.pico("admin check --deep").await.ok();
}

#[tokio::test]
#[ignore = "needs the right to mount"]
async fn appends_stop_short_of_filling_a_tmpfs() {
    let (_mount, mut node) = on_a_small_disk().await;
    let mut count = 0;
    while !node.admin("GET /metrics", "").await.text().contains("pico_disk_full 1") || count < 140 {
        count += u64::from(append(&node, count).await == 200);
    }
    node.kill_and_restart().await;
    frees_room(&node, count).await;
}

#[tokio::test]
#[ignore = "needs the right to mount"]
async fn a_tmpfs_that_another_program_has_filled_takes_deletes_and_a_start() {
    for is_running in [true, false] {
        let (mount, mut node) = on_a_small_disk().await;
        let count = 140;
        for index in 0..count {
            eventually(async || append(&node, index).await == 200).await;
        }
        if !is_running {
            node.stop(Signal::KILL).await;
        }
        mount.fill();
        if !is_running {
            node.start().await;
        }
        eventually(async || {
            node.admin("GET /metrics", "").await.text().contains("pico_disk_full 1")
        })
        .await;
        node.send("POST /s/0", vec![0; 8 << 20]).await.refused(503, "unavailable", "is full");
        frees_room(&node, count).await;
    }
}
