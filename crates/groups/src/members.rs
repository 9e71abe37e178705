//! What members ask of their group's coordinator.

use bytes::Bytes;
use pico_engine::Coordinator;

use crate::{Caller, GroupError, GroupId, Groups, Join, Joined, SERVER_ASSIGNED};

/// How much of a client's id is kept.
const CLIENT_ID_MAX_BYTES: usize = 200;

impl Groups {
    /// Joins a group. Returns once the rebalance that this causes, if any, has gathered its
    /// members.
    pub async fn join(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        mut join: Join,
    ) -> Result<Joined, GroupError> {
        let profile = &mut join.profile;
        profile.client_id.truncate(profile.client_id.floor_char_boundary(CLIENT_ID_MAX_BYTES));
        for protocol in &mut profile.protocols {
            // A copy, since the original may pin the buffer of a whole request.
            protocol.metadata = Bytes::copy_from_slice(&protocol.metadata);
        }
        let name = profile.instance.as_ref().unwrap_or(&profile.client_id);
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let (fresh_id, size_bytes) =
            (format!("{name}-{:016x}", coordinator.mint()), profile.size_bytes());
        let (later, saved) = self
            .with(coordinator, id, |held| {
                let now = held.now;
                Ok((held.reshape(size_bytes)?.join(join, fresh_id, now)?, held.save()))
            })
            .await?;
        if let Some(saved) = saved {
            let _ = saved.written().await;
        }
        later.await.unwrap_or(Err(GroupError::Moved))
    }

    /// The caller's assignment, once the leader has sent `assignments` for all.
    pub async fn sync(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        caller: Caller<'_>,
        mut assignments: Vec<(String, Bytes)>,
    ) -> Result<Bytes, GroupError> {
        let mut size_bytes = 0;
        for (_, assignment) in &mut assignments {
            *assignment = Bytes::copy_from_slice(assignment);
            size_bytes += assignment.len();
        }
        let later = self.with(coordinator, id, |held| {
            let now = held.now;
            held.reshape(size_bytes)?.sync(caller, assignments, now)
        });
        later.await?.await.unwrap_or(Err(GroupError::Moved))
    }

    /// The caller's assignment, in a group that leaves assigning to the server.
    pub async fn server_assignment(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        caller: Caller<'_>,
    ) -> Result<Bytes, GroupError> {
        let assignment = self.with(coordinator, id, |held| {
            held.group.heartbeat(caller, held.now)?;
            match held.group.protocol_type == SERVER_ASSIGNED {
                true => Ok(held.group.members[caller.member].assignment.clone()),
                false => Err(GroupError::InconsistentProtocol),
            }
        });
        assignment.await
    }

    pub async fn heartbeat(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        caller: Caller<'_>,
    ) -> Result<(), GroupError> {
        self.with(coordinator, id, |held| held.group.heartbeat(caller, held.now)).await
    }

    /// Removes a member. A static member may be named by `instance` alone, with an empty `member`.
    pub async fn leave(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        member: &str,
        instance: Option<&str>,
    ) -> Result<(), GroupError> {
        let saved = self.with(coordinator, id, |held| {
            let now = held.now;
            held.reshape(0)?.leave(member, instance, now)?;
            Ok(held.save())
        });
        if let Some(saved) = saved.await? {
            let _ = saved.written().await;
        }
        Ok(())
    }
}
