//! How much memory a node may take, and the share of that which each bound gets.

use std::path::Path;

/// What a node takes whatever its bounds are: its code, threads and database connections.
const FIXED_BYTES: usize = 48 << 20;

/// The memory of a whole node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(usize);

impl Memory {
    pub const MIN: Self = Self(64 << 20);
    pub const DEFAULT: Self = Self(870 << 20);

    /// Less than [`MIN`](Self::MIN) counts as that.
    pub fn new(size_bytes: usize) -> Self {
        Self(size_bytes).max(Self::MIN)
    }

    /// What fits this process's control group, if the default does not. A quarter is left for the kernel's buffers.
    pub fn within_container() -> Option<Self> {
        let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let limit_bytes = least_limit(&groups, Path::new("/sys/fs/cgroup"))?;
        Some(Self::new(limit_bytes / 4 * 3)).filter(|memory| *memory < Self::DEFAULT)
    }

    pub fn size_bytes(self) -> usize {
        self.0
    }

    /// What becomes of a bound that is `usual` with the default memory.
    pub fn scale(self, usual: usize) -> usize {
        let [spare, usual_spare] = [self, Self::DEFAULT].map(|it| (it.0 - FIXED_BYTES) as u128);
        (usual as u128 * spare / usual_spare) as usize
    }

    /// Like [`scale`](Self::scale), for a bound that gains nothing by being larger.
    pub fn shrink(self, usual: usize) -> usize {
        self.scale(usual).min(usual)
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Of the groups that `/proc/self/cgroup` lists, in either version, and of those above them.
fn least_limit(groups: &str, root: &Path) -> Option<usize> {
    let places =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.to_owned(), group, "memory.max")),
            ("memory", group) => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = places.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| root.join(group).join(file))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::least_limit;

    #[test]
    fn the_least_limit_of_a_group_and_those_above_it_counts() {
        let root = tempfile::tempdir().unwrap();
        let limit = |groups| least_limit(groups, root.path());
        for (file, text) in [
            ("a/memory.max", "500\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "300\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(limit("0::/a/b/c\n"), Some(500));
        assert_eq!(limit("0::/\n"), None);
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/1f\n"), Some(300));
    }
}
