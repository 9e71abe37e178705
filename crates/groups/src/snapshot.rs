//! The stored form of a settled group's members. `docs/reference/formats.md` has the layout.

use std::time::Duration;

use bytes::Bytes;
use pico_meta::GroupRow;
use pico_record::Malformed;
use pico_record::codec::{Reader, put_sized, put_varint};
use tokio::time::Instant;

use crate::group::{Group, Member};
use crate::{Phase, Profile, Protocol};

const VERSION: u8 = 1;

pub(crate) fn encode(group: &Group) -> Option<Bytes> {
    let mut out = vec![VERSION];
    put_varint(&mut out, group.generation as u64);
    put_varint(&mut out, group.members.len() as u64);
    put_sized(&mut out, group.protocol.as_bytes());
    put_sized(&mut out, group.leader.as_bytes());
    for (id, Member { profile, assignment, .. }) in &group.members {
        let instance = profile.instance.as_deref().unwrap_or_default();
        for text in [id, instance, &profile.client_id, &profile.client_host] {
            put_sized(&mut out, text.as_bytes());
        }
        put_varint(&mut out, profile.session_timeout.as_millis() as u64);
        put_varint(&mut out, profile.rebalance_timeout.as_millis() as u64);
        put_varint(&mut out, profile.protocols.len() as u64);
        for protocol in &profile.protocols {
            put_sized(&mut out, protocol.name.as_bytes());
            put_sized(&mut out, &protocol.metadata);
        }
        put_sized(&mut out, assignment);
    }
    (!group.members.is_empty()).then(|| out.into())
}

/// A group without its members, how many it has, and the bytes that follow. This much comes first,
/// so that a listing need read no more.
pub(crate) fn decode_outline(row: &GroupRow) -> Result<(Group, usize, Reader<'_>), Malformed> {
    let mut group = Group { protocol_type: row.protocol_type.clone(), ..Group::default() };
    let Some(members) = &row.members else { return Ok((group, 0, Reader::new(&[]))) };
    let mut reader = Reader::new(members);
    if reader.u8()? != VERSION {
        return Err(Malformed::new("they need a newer version of pico"));
    }
    (group.phase, group.generation) = (Phase::Stable, reader.varint32()? as i32);
    let count = reader.varint32()? as usize;
    group.protocol = text(&mut reader)?;
    Ok((group, count, reader))
}

/// Decodes a stored group. Each member's session restarts at `now`.
pub(crate) fn decode(row: &GroupRow, now: Instant) -> Result<Group, Malformed> {
    let (mut group, count, ref mut reader) = decode_outline(row)?;
    if count > 0 {
        group.leader = text(reader)?;
    }
    for _ in 0..count {
        let id = text(reader)?;
        let profile = Profile {
            instance: Some(text(reader)?).filter(|instance| !instance.is_empty()),
            client_id: text(reader)?,
            client_host: text(reader)?,
            session_timeout: Duration::from_millis(reader.varint32()?.into()),
            rebalance_timeout: Duration::from_millis(reader.varint32()?.into()),
            protocols: (0..reader.varint()?)
                .map(|_| Ok(Protocol { name: text(reader)?, metadata: bytes(reader)? }))
                .collect::<Result<_, Malformed>>()?,
        };
        let mut member = Member::new(profile, bytes(reader)?, now);
        member.is_hearsay = true;
        group.members.insert(id, member);
    }
    Ok(group)
}

fn bytes(reader: &mut Reader<'_>) -> Result<Bytes, Malformed> {
    reader.sized().map(Bytes::copy_from_slice)
}

fn text(reader: &mut Reader<'_>) -> Result<String, Malformed> {
    String::from_utf8(reader.sized()?.to_vec()).map_err(|_| Malformed::new("a name is not UTF-8"))
}
