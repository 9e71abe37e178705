//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use pico_auth::Kind;
use pico_groups::{
    Caller, GroupError, Join, Joined, MemberView, Profile, Protocol, SERVER_ASSIGNED,
};

use crate::broker::Call;
use crate::consumer;
use crate::error::{Failure, code, text};

/// From this version on, a leader can be told that there is nothing for it to assign.
const SKIPS_ASSIGNMENT: i16 = 9;

/// Some clients send an empty instance id for none.
pub(super) fn instance(id: &Option<StrBytes>) -> Option<&str> {
    id.as_deref().filter(|id| !id.is_empty())
}

/// A wait for other members, which a client that has gone must not keep up.
async fn while_connected<T>(
    call: &Call<'_>,
    wait: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    call.closing.run_until_cancelled(wait).await.unwrap_or_else(|| Err(GroupError::Moved.into()))
}

pub(super) async fn join(call: &Call<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let duration = |ms: i32| Duration::from_millis(ms.max(0) as u64);
    let rebalance_ms =
        if call.version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let protocols = request
        .protocols
        .into_iter()
        .map(|protocol| Protocol { name: protocol.name.to_string(), metadata: protocol.metadata });
    let join = Join {
        member: Some(request.member_id.to_string()).filter(|id| !id.is_empty()),
        protocol_type: request.protocol_type.to_string(),
        profile: Profile {
            instance: instance(&request.group_instance_id).map(str::to_owned),
            client_id: call.client_id.to_string(),
            client_host: format!("/{}", call.client_host),
            session_timeout: duration(request.session_timeout_ms),
            rebalance_timeout: duration(rebalance_ms),
            protocols: protocols.collect(),
        },
    };
    let joining = async {
        let id = call.group(&request.group_id)?;
        if join.protocol_type == SERVER_ASSIGNED {
            return Err(GroupError::InconsistentProtocol.into());
        }
        let known =
            join.profile.protocols.iter().filter(|_| join.protocol_type == consumer::PROTOCOL_TYPE);
        for name in known.filter_map(|known| consumer::subscription(&known.metadata)).flatten() {
            call.check(Kind::Stream, name.as_str())?;
        }
        Ok(call.broker.groups.join(call.engine.coordinator(), &id, join).await?)
    };
    match while_connected(call, joining).await {
        Ok(joined) => generation(call, joined),
        Err(failure) => JoinGroupResponse::default()
            .with_error_code(failure.code.code())
            .with_member_id(request.member_id),
    }
}

fn generation(call: &Call<'_>, Joined { member, group, is_assigned }: Joined) -> JoinGroupResponse {
    let response = JoinGroupResponse::default()
        .with_generation_id(group.generation)
        .with_protocol_type(Some(group.protocol_type.into()))
        .with_protocol_name(Some(group.protocol.into()))
        .with_member_id(text(&member));
    let is_idle_leader = is_assigned && member == group.leader;
    if is_idle_leader && call.version < SKIPS_ASSIGNMENT {
        return response.with_leader(text(format!("{member}-before")));
    }
    let entry = |member: &MemberView| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.id))
            .with_group_instance_id(member.instance.as_ref().map(text))
            .with_metadata(member.metadata.clone())
    };
    response
        .with_leader(group.leader.into())
        .with_skip_assignment(is_idle_leader)
        .with_members(group.members.iter().map(entry).collect())
}

pub(super) async fn sync(call: &Call<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    let instance = instance(&request.group_instance_id);
    let caller = Caller { member: &request.member_id, instance, generation: request.generation_id };
    let assignments = request
        .assignments
        .iter()
        .map(|given| (given.member_id.to_string(), given.assignment.clone()));
    let assignments = assignments.collect();
    let syncing = async {
        Ok(call
            .broker
            .groups
            .sync(call.engine.coordinator(), &call.group(&request.group_id)?, caller, assignments)
            .await?)
    };
    let assignment = while_connected(call, syncing).await;
    SyncGroupResponse::default()
        .with_error_code(code(&assignment))
        .with_assignment(assignment.unwrap_or_default())
        .with_protocol_type(request.protocol_type)
        .with_protocol_name(request.protocol_name)
}

pub(super) async fn heartbeat(call: &Call<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let instance = instance(&request.group_instance_id);
    let caller = Caller { member: &request.member_id, instance, generation: request.generation_id };
    let beat = async {
        Ok(call
            .broker
            .groups
            .heartbeat(call.engine.coordinator(), &call.group(&request.group_id)?, caller)
            .await?)
    };
    HeartbeatResponse::default().with_error_code(code(&beat.await))
}

pub(super) async fn leave(call: &Call<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let id = match call.group(&request.group_id) {
        Ok(id) => id,
        Err(failure) => return LeaveGroupResponse::default().with_error_code(failure.code.code()),
    };
    let leave = async |member: &str, instance: Option<&str>| {
        call.broker.groups.leave(call.engine.coordinator(), &id, member, instance).await
    };
    let mut response = LeaveGroupResponse::default();
    if call.version < 3 {
        return response
            .with_error_code(code(&leave(&request.member_id, None).await.map_err(Failure::from)));
    }
    for member in &request.members {
        let left = leave(&member.member_id, instance(&member.group_instance_id)).await;
        let is_about_member =
            matches!(left, Ok(()) | Err(GroupError::UnknownMember | GroupError::Fenced));
        let code = code(&left.map_err(Failure::from));
        if !is_about_member {
            return LeaveGroupResponse::default().with_error_code(code);
        }
        response.members.push(
            MemberResponse::default()
                .with_member_id(member.member_id.clone())
                .with_group_instance_id(member.group_instance_id.clone())
                .with_error_code(code),
        );
    }
    response
}
