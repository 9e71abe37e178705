//! How far the database has come, in a form that can be kept outside it and held against it later.

use bytes::Bytes;
use pico_record::Malformed;
use pico_record::codec::{Reader, checksum, put_varint};

/// The place of a command in the log, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogIndex(pub u64);

impl LogIndex {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// How many transactions an epoch can have open at once. Each lane counts its commits in a row of its
/// own, so that they do not wait for each other.
pub(crate) const LANES: usize = 4;

/// Commits that one epoch has seen the database confirm. A database that lacks any of them has gone
/// back in time. It cannot catch up unnoticed: only that epoch moves its counts, and it checks first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub(crate) command: SeenCommand,
    pub(crate) commits: [u64; LANES],
}

/// The newest command that was read. Other nodes can fill a lost index again, hence the checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SeenCommand {
    pub(crate) index: LogIndex,
    checksum: u32,
}

/// What the database has now, of what a [`Progress`] speaks of.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub(crate) last: LogIndex,
    /// The command at the index in question, if it was looked up and no snapshot has replaced it.
    pub(crate) command: Option<SeenCommand>,
    /// `None` if the epoch has no counts, as once it is forgotten.
    pub(crate) commits: Option<[u64; LANES]>,
}

impl SeenCommand {
    pub(crate) fn new(index: LogIndex, body: &str) -> Self {
        Self { index, checksum: checksum(body.as_bytes()) }
    }
}

impl Found {
    /// Adds a lane and its count, unless an outer join has left them null.
    pub(crate) fn add(&mut self, lane: Option<u32>, commits: Option<u64>) {
        if let Some((lane, commits)) = lane.zip(commits) {
            self.commits.get_or_insert_default()[lane as usize % LANES] = commits;
        }
    }
}

impl Progress {
    /// What the database lacks of this, in words, if anything.
    pub(crate) fn lacking_in(&self, found: &Found) -> Option<String> {
        let LogIndex(index) = self.command.index;
        let lanes = self.commits.iter().zip(found.commits.iter().flatten());
        match lanes.map(|(seen, found)| seen.saturating_sub(*found)).sum::<u64>() {
            _ if found.last.0 < index => {
                Some(format!("command {index}, and the log now ends before it"))
            }
            _ if found.command.is_some_and(|found| found != self.command) => {
                Some(format!("command {index}, and the log has another in its place"))
            }
            0 => None,
            1 => Some("a commit that is no longer there".to_owned()),
            lost => Some(format!("{lost} commits that are no longer there")),
        }
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(32);
        put_varint(&mut bytes, self.command.index.0);
        bytes.extend(self.command.checksum.to_be_bytes());
        self.commits.iter().for_each(|&commits| put_varint(&mut bytes, commits));
        bytes.into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let command = SeenCommand { index: LogIndex(reader.varint()?), checksum: reader.u32()? };
        let mut commits = [0; LANES];
        for commits in &mut commits {
            *commits = reader.varint()?;
        }
        reader.finish().map(|()| Self { command, commits })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_database_that_went_back_lacks_anything() {
        let command = SeenCommand::new(LogIndex(7), "seen");
        let seen = Progress { command, commits: [5, 0, 300, 1] };
        assert_eq!(Progress::decode(&seen.encode()), Ok(seen));
        let lacks = |last, command, commits| {
            seen.lacking_in(&Found { last: LogIndex(last), command, commits }).is_some()
        };
        assert!(!lacks(7, Some(command), Some([5, 0, 300, 1])));
        assert!(!lacks(9, None, Some([6, 1, 300, 1])));
        assert!(!lacks(9, None, None));
        assert!(lacks(6, None, Some([5, 0, 300, 1])));
        assert!(lacks(9, Some(SeenCommand::new(LogIndex(7), "other")), None));
        assert!(lacks(7, None, Some([9, 9, 299, 9])), "one lane does not make up for another");
    }
}
