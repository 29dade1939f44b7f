//! The registry, which lives in the log's own key and is emptied with each epoch.

use std::time::Duration;

use async_trait::async_trait;
use freshline_core::Result;
use freshline_core::backend::{Member, Membership, NodeId, Position, Registry};
use redis::cmd;
use tokio::sync::mpsc;

use super::{RedisLog, hex};
use crate::subscription::Subscription;

fn list(members: &[NodeId]) -> String {
    members.iter().map(NodeId::to_string).collect::<Vec<_>>().join(" ")
}

#[async_trait]
impl Registry for RedisLog {
    async fn register(&self, member: NodeId) -> Result<()> {
        self.perform("register", member.to_string()).await.map(drop)
    }

    async fn remove(&self, members: &[NodeId]) -> Result<()> {
        self.perform("remove", list(members)).await.map(drop)
    }

    async fn expel(&self, members: &[NodeId]) -> Result<()> {
        self.perform("expel", list(members)).await.map(drop)
    }

    async fn acknowledge(&self, member: NodeId, position: &Position) -> Result<()> {
        let position = format!("{} {}", hex(position.epoch), hex(position.order()));
        self.perform("acknowledge", (member.to_string(), position)).await.map(drop)
    }

    async fn membership(&self) -> Result<Membership> {
        let (head, (age, rows)): (_, (_, Vec<(String, bool, String)>)) =
            self.step("membership", None::<u8>).await?;
        let member = |(id, expelled, acknowledged): (String, _, String)| {
            let acknowledged = match acknowledged.split_once(' ') {
                Some((epoch, order)) => Some((self.number(epoch)?, self.number(order)?)),
                None => None,
            };
            Ok(Member { id: NodeId(self.number(&id)?), expelled, acknowledged })
        };
        Ok(Membership {
            position: head.position(),
            members: rows.into_iter().map(member).collect::<Result<_>>()?,
            lease: head.lease,
            // A first epoch has one too, since an empty Redis may be one that has just lost everything.
            orphaned_lease: head.lease.saturating_sub(Duration::from_millis(age)),
        })
    }

    async fn signal(&self, text: &str) -> Result<()> {
        let mut publish = cmd("PUBLISH");
        publish.arg(&self.channel).arg(text);
        self.link.query(publish, None).await
    }

    async fn listen(&self, signals: mpsc::Sender<String>) -> Result<()> {
        let subscription = Subscription::open(&self.link.address, &self.channel).await?;
        let pass_on = |text: &[u8]| drop(signals.try_send(String::from_utf8_lossy(text).into_owned()));
        Err(subscription.deliver(pass_on).await.at(&self.link.address))
    }
}
