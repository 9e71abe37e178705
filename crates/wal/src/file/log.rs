//! One epoch's folder: its segments, its floor marker and its seal. Everything here blocks.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use pico_record::{Malformed, NodeEpoch, WalPosition};
use pico_runtime::create_folder;

use super::scan::{self, ALIGN_BYTES, Slot};
use crate::floor::{Floor, Segment};
use crate::{Frame, WalError};

/// The size of a segment, unless its first batch is larger. What is not yet written takes no room.
const SEGMENT_BYTES: u64 = 32 << 20;
/// Overwriting a file is twice as quick to sync as growing it, since no metadata changes. So small
/// batches have zeros written ahead of them. Large ones would only be written twice.
const ZERO_AHEAD_BYTES: u64 = 1 << 20;
const ZERO_AHEAD_BELOW_BYTES: usize = 64 << 10;
/// Only a recovery reads a segment, so what is synced leaves the system's page cache, this much at a time. Writing
/// into pages that were just freed takes a third of the CPU that fresh ones can.
const UNCACHE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Log {
    folder: PathBuf,
    epoch: NodeEpoch,
    /// Read from the folder on first use.
    state: Mutex<Option<State>>,
    /// A trim whose caller has stopped runs on, and must not overlap the discard that follows.
    freeing: Mutex<()>,
    /// Held while the floor marker is changed, which both a trim and a new segment do.
    marking: Mutex<()>,
}

#[derive(Debug)]
struct State {
    /// Where each batch from `first` on lies.
    slots: VecDeque<Slot>,
    first: WalPosition,
    seal: Option<Frame>,
    open: Option<OpenSegment>,
    /// After a failed sync the kernel may have dropped the pages, and a later sync would still
    /// succeed. So nothing more is acknowledged.
    broken: Option<WalError>,
}

#[derive(Debug)]
struct OpenSegment {
    segment: Segment,
    file: File,
    end: u64,
    zeroed_to: u64,
}

impl State {
    fn next(&self) -> WalPosition {
        self.first + self.slots.len() as u64
    }
}

impl Log {
    pub(super) fn new(folder: PathBuf, epoch: NodeEpoch) -> Self {
        Self {
            folder,
            epoch,
            state: Mutex::default(),
            freeing: Mutex::default(),
            marking: Mutex::default(),
        }
    }

    pub(super) fn create(&self) -> Result<(), WalError> {
        create_folder(&self.folder).map_err(failed(&self.folder))?;
        match self.floor()? {
            Some(_) => Ok(()),
            None => self.write_small("floor", &Floor::default().encode()),
        }
    }

    pub(super) fn floor(&self) -> Result<Option<WalPosition>, WalError> {
        Ok(self.marker()?.map(|marker| marker.floor))
    }

    fn marker(&self) -> Result<Option<Floor>, WalError> {
        self.read_small("floor", |bytes| Floor::decode(&bytes))
    }

    pub(super) fn segments(&self) -> Result<Vec<WalPosition>, WalError> {
        scan::segments(&self.folder)
    }

    pub(super) fn segment(&self, first: WalPosition) -> Result<Option<Bytes>, WalError> {
        read_file(&scan::segment_path(&self.folder, first))
    }

    /// Of the batches from the floor on.
    pub(super) fn numbers(&self) -> Result<Vec<WalPosition>, WalError> {
        let state = self.state()?;
        Ok((state.first.0..state.next().0).map(WalPosition).collect())
    }

    fn state(&self) -> Result<MappedMutexGuard<'_, State>, WalError> {
        let mut state = self.state.lock();
        if state.is_none() {
            let marker = self.marker()?.unwrap_or_default();
            let seal = self.read_small("seal", |bytes| Frame::verify(bytes)?)?;
            let slots = scan::batches(&self.folder, self.epoch, marker)?;
            let found = State { slots, first: marker.floor, seal, open: None, broken: None };
            if let Some(seal) = found.seal.as_ref().filter(|seal| seal.number() > found.next()) {
                let missing = format!("batches {} to {} are missing", found.next(), seal.number());
                return Err(corrupt(&self.folder)(Malformed::new(missing)));
            }
            *state = Some(found);
        }
        Ok(MutexGuard::map(state, |state| state.as_mut().expect("it was just read")))
    }

    pub(super) fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError> {
        let mut state = self.state()?;
        if state.seal.is_some() || frame.number() < state.next() {
            return Ok(false);
        }
        if frame.number() > state.next() {
            return Err(WalError::Fatal("a local WAL takes one batch at a time".to_owned()));
        }
        if frame.is_seal() {
            self.write_small("seal", frame.bytes())?;
            state.seal = Some(frame.clone());
        } else {
            self.append(&mut state, frame)?;
        }
        Ok(true)
    }

    fn append(&self, state: &mut State, frame: &Frame) -> Result<(), WalError> {
        if let Some(error) = &state.broken {
            return Err(error.clone());
        }
        let size_bytes = frame.bytes().len();
        let padded_bytes = (size_bytes as u64).next_multiple_of(ALIGN_BYTES);
        state.open.take_if(|open| open.end + padded_bytes > open.segment.size_bytes);
        let open = match &mut state.open {
            Some(open) => open,
            none => none.insert(self.create_segment(frame.number(), padded_bytes)?),
        };
        let (segment, end) = (open.segment, open.end + padded_bytes);
        if end > open.zeroed_to && size_bytes < ZERO_AHEAD_BELOW_BYTES {
            // Only for speed: on a disk too full for the zeros, the batch itself may still fit.
            open.zeroed_to = segment.size_bytes.min(open.end + ZERO_AHEAD_BYTES);
            let _ =
                open.file.write_all_at(&vec![0; (open.zeroed_to - open.end) as usize], open.end);
        }
        let path = || scan::segment_path(&self.folder, segment.first);
        open.file.write_all_at(frame.bytes(), open.end).map_err(|error| failed(&path())(error))?;
        if let Err(error) = open.file.sync_data() {
            let cause = format!("syncing {} failed: {error}", path().display());
            return Err(state.broken.insert(WalError::Fatal(cause)).clone());
        }
        // Only now is the segment's size durable. No batch in it is acknowledged before it is named.
        if open.end == 0 {
            self.change_marker(|marker| marker.segment = Some(segment))?;
        }
        if end / UNCACHE_BYTES > open.end / UNCACHE_BYTES {
            uncache(&open.file, end);
        }
        state.slots.push_back(Slot { segment: segment.first, position: open.end, size_bytes });
        open.end = end;
        Ok(())
    }

    fn create_segment(
        &self,
        first: WalPosition,
        at_least_bytes: u64,
    ) -> Result<OpenSegment, WalError> {
        let segment = Segment { first, size_bytes: SEGMENT_BYTES.max(at_least_bytes) };
        let path = scan::segment_path(&self.folder, first);
        let file = File::create(&path).map_err(failed(&path))?;
        file.set_len(segment.size_bytes).map_err(failed(&path))?;
        self.sync_folder()?;
        Ok(OpenSegment { segment, file, end: 0, zeroed_to: 0 })
    }

    pub(super) fn get(&self, number: WalPosition) -> Result<Option<Frame>, WalError> {
        let state = self.state()?;
        if state.seal.as_ref().is_some_and(|seal| seal.number() <= number) {
            return Ok(state.seal.clone());
        }
        let index = number.0.checked_sub(state.first.0);
        let Some(&slot) = index.and_then(|index| state.slots.get(index as usize)) else {
            return Ok(None);
        };
        drop(state);
        let path = scan::segment_path(&self.folder, slot.segment);
        let mut bytes = vec![0; slot.size_bytes];
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, slot.position));
        read.map_err(failed(&path))?;
        Frame::decode(bytes.into(), self.epoch, number).map(Some).map_err(corrupt(&path))
    }

    pub(super) fn trim(&self, floor: WalPosition) -> Result<(), WalError> {
        let _turn = self.freeing.lock();
        let mut state = self.state()?;
        let spent = floor.0.saturating_sub(state.first.0) as usize;
        let keep_from = state.slots.get(spent).map_or(state.next(), |slot| slot.segment);
        // A segment that holds trimmed batches is not written further, so the next trim frees it.
        state.open.take_if(|open| open.segment.first < floor);
        drop(state);
        self.free(floor, keep_from)?;
        let mut state = self.state()?;
        while state.first < floor && state.slots.pop_front().is_some() {
            state.first = state.first + 1;
        }
        Ok(())
    }

    pub(super) fn discard(&self, end: WalPosition) -> Result<(), WalError> {
        let _turn = self.freeing.lock();
        if let Err(WalError::Corrupt { .. }) = self.marker() {
            self.write_small("floor", &Floor::default().encode())?;
        }
        self.free(end, WalPosition(u64::MAX))
    }

    /// Raises the floor, and then deletes the segments that begin below `keep_from`.
    fn free(&self, floor: WalPosition, keep_from: WalPosition) -> Result<(), WalError> {
        self.change_marker(|marker| {
            marker.floor = marker.floor.max(floor);
            marker.segment.take_if(|newest| newest.first < keep_from);
        })?;
        for first in self.segments()?.into_iter().filter(|&first| first < keep_from) {
            let path = scan::segment_path(&self.folder, first);
            fs::remove_file(&path).map_err(failed(&path))?;
        }
        Ok(())
    }

    fn change_marker(&self, change: impl FnOnce(&mut Floor)) -> Result<(), WalError> {
        let _turn = self.marking.lock();
        let old = self.marker()?;
        let mut new = old.unwrap_or_default();
        change(&mut new);
        if old == Some(new) { Ok(()) } else { self.write_small("floor", &new.encode()) }
    }

    /// Replaces a small file, atomically and durably.
    fn write_small(&self, name: &str, bytes: &[u8]) -> Result<(), WalError> {
        let (path, staged) = (self.folder.join(name), self.folder.join(format!("{name}.new")));
        let written = File::create(&staged).and_then(|mut file| {
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&staged, &path)
        });
        written.map_err(failed(&path))?;
        self.sync_folder()
    }

    fn read_small<T>(
        &self,
        name: &str,
        decode: impl FnOnce(Bytes) -> Result<T, Malformed>,
    ) -> Result<Option<T>, WalError> {
        let path = self.folder.join(name);
        read_file(&path)?.map(decode).transpose().map_err(corrupt(&path))
    }

    fn sync_folder(&self) -> Result<(), WalError> {
        File::open(&self.folder).and_then(|folder| folder.sync_all()).map_err(failed(&self.folder))
    }
}

/// Advises the system that the start of a file will not be read.
#[cfg(target_os = "linux")]
fn uncache(file: &File, size_bytes: u64) {
    let _ = rustix::fs::fadvise(file, 0, size_bytes.try_into().ok(), rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn uncache(_: &File, _: u64) {}

fn read_file(path: &Path) -> Result<Option<Bytes>, WalError> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes.into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed(path)(error)),
    }
}

pub(super) fn failed(path: &Path) -> impl Fn(io::Error) -> WalError {
    move |error| WalError::Transient(format!("{}: {error}", path.display()))
}

pub(super) fn corrupt(path: &Path) -> impl Fn(Malformed) -> WalError {
    move |reason| WalError::Corrupt { place: path.display().to_string(), reason }
}
