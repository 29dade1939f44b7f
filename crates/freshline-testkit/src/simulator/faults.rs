//! What goes wrong. Each fault undoes itself, so all is healed once the last has ended.

use std::sync::Arc;

use futures_util::future::join_all;

use super::caches::Kind;
use super::plan::{millis, one_in, pick};
use super::workload::pause;
use super::world::{Running, World};
use crate::model::{Call, Condition, Faults, Server, Table};

#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub(super) enum Fault {
    Crash,
    Failover,
    Restore,
    Prune,
    DropTrigger,
    Truncate,
    ReplicaLag,
    TierLoss,
    TierRestore,
    TierGarbage,
    /// The way to one server is cut or stalled.
    Partition,
    /// A node hears nothing from the log, and can still load.
    Deaf,
    /// A node hears nothing at all, while its clock runs on.
    Pause,
    Lossy,
    /// One message is very late.
    Hold,
    Restart,
    Reload,
}

use Fault::*;

impl Fault {
    /// Those that open the most races come more than once.
    pub(super) const ALL: [Self; 22] = [
        Crash,
        Failover,
        Failover,
        Restore,
        Prune,
        DropTrigger,
        Truncate,
        ReplicaLag,
        TierLoss,
        TierRestore,
        TierGarbage,
        Partition,
        Deaf,
        Deaf,
        Deaf,
        Pause,
        Lossy,
        Hold,
        Hold,
        Restart,
        Reload,
        Reload,
    ];
}

const HELD: [Call; 14] = [
    Call::Poll,
    Call::Poll,
    Call::Load,
    Call::Load,
    Call::Probe,
    Call::LoadReplica,
    Call::Get,
    Call::Claim,
    Call::Finish,
    Call::Membership,
    Call::Register,
    Call::Expel,
    Call::Deregister,
    Call::Append,
];
const MOST_FAULTS: usize = 24;

/// Starts faults until told to stop, and returns when all have ended.
pub(super) async fn inject(world: Arc<World>) {
    let (plan, mut started) = (&world.plan, Vec::new());
    while !plan.faults.is_empty() && started.len() < MOST_FAULTS {
        pause((plan.pace + plan.latency * 4) * 4).await;
        if !world.is_faulty() {
            break;
        }
        started.push(tokio::spawn(cause(world.clone(), pick(&plan.faults))));
    }
    for panic in join_all(started).await.into_iter().filter_map(Result::err) {
        world.fail(panic.to_string());
    }
}

async fn cause(world: Arc<World>, fault: Fault) {
    let (database, tier, node) = (&world.model.database, &world.model.tier, world.any_node());
    let (link, lease) = (&node.link, world.plan.settings.lease.as_millis() as u64);
    // The longest outlasts the deadline of a call to the log.
    let a_while = pause(if one_in(60) { 5000 } else { pick(&[world.plan.pace * 3, lease / 2, lease * 4]) });
    let table = pick(&world.plan.kinds).any_table();
    world.event((fault, node.slot, database.state_number()));
    world.mark(&format!("fault-{fault:?}").to_lowercase());
    match fault {
        Crash => database.crash(),
        Failover => database.fail_over(pick(&[1, 3, 10, 1000])),
        Restore => {
            let dump = database.dump();
            a_while.await;
            database.restore(&dump);
        }
        Prune => {
            let position = database.position();
            pause(world.plan.pace).await;
            database.prune(&position);
        }
        DropTrigger => {
            let table = pick(&[table, table, Table::Members]);
            database.set_trigger(table, false);
            a_while.await;
            database.set_trigger(table, true);
        }
        Truncate => database.truncate(table),
        ReplicaLag => {
            database.pause_replica();
            a_while.await;
            database.resume_replica();
        }
        TierLoss => tier.evict(|_| fastrand::bool()),
        TierRestore => {
            let dump = tier.dump();
            a_while.await;
            tier.restore(&dump);
        }
        TierGarbage => {
            for (key, bytes, _) in tier.entries() {
                tier.overwrite(&key, bytes.slice(..bytes.len() * fastrand::usize(..10) / 10));
            }
        }
        Partition | Deaf => {
            let server = if fault == Deaf { Server::Log } else { pick(&Server::ALL) };
            link.set(server, pick(&[Condition::Cut, Condition::Stalled]));
            a_while.await;
            link.set(server, Condition::Up);
        }
        Pause => {
            link.set_all(Condition::Stalled);
            link.suspend(millis(&[0, 0, 50, 1000]));
            a_while.await;
            link.set_all(Condition::Up);
        }
        Lossy => {
            let [request_delay, reply_delay] = [(); 2].map(|()| 0..=pick(&[2, 20, 80]));
            let [failures, lost_signals, repeated_signals] =
                [0.15, 1.0, 1.0].map(|most| most * fastrand::f64());
            link.set_faults(Faults { request_delay, reply_delay, failures, lost_signals, repeated_signals });
            a_while.await;
            link.set_faults(world.healthy());
        }
        Hold => {
            let _gate = if one_in(3) { link.hold_request(pick(&HELD)) } else { link.hold_reply(pick(&HELD)) };
            a_while.await;
        }
        Restart => restart(&world, &node).await,
        Reload => reload(&world, &node).await,
    }
    world.event(("ended", fault, node.slot, database.state_number()));
}

/// The old node is killed, shut down or dropped. Clients that hold it go on reading from it.
async fn restart(world: &World, old: &Running) {
    let killed = one_in(3);
    if killed {
        old.link.set_all(Condition::Cut);
    }
    if killed || one_in(2) {
        old.node.shutdown().await;
    }
    world.start_node(old.slot).await;
}

async fn reload(world: &World, node: &Running) {
    let kind = pick(&[pick(&world.plan.kinds), pick(&world.plan.kinds), pick(&Kind::ALL)]);
    let (old, new) = {
        let mut reloads = node.policies.lock();
        if reloads.surely_from + 1 < reloads.all.len() {
            return;
        }
        let old = reloads.all[reloads.surely_from].clone();
        let new = old.changing(kind);
        reloads.all.push(new.clone());
        (old, new)
    };
    let reloaded = node.node.reload(&new.0).await;
    world.event(("reload", node.slot, kind, new.of(kind).visible_column.is_some(), reloaded.is_ok()));
    let mut reloads = node.policies.lock();
    reloads.all.extend(reloaded.is_err().then_some(old));
    reloads.surely_from = reloads.all.len() - 1;
}
