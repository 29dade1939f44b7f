//! The behaviour that every log shares, directly and through PgBouncer.

use std::sync::Arc;

use freshline_core::backend::Log;
use freshline_sql::{Requirements, Settings, connect};
use freshline_testkit::log_suite::Harness;
use freshline_testkit::{PgBouncer, Postgres};

use crate::fixture::{open, prune_everything};

struct Server<const POOLED: bool> {
    settings: Settings,
    _servers: (Option<PgBouncer>, Postgres),
}

impl<const POOLED: bool> Harness for Server<POOLED> {
    async fn start() -> Self {
        let server = Postgres::start().await;
        let pooler = if POOLED { Some(PgBouncer::start(&server).await) } else { None };
        let mut settings = Settings::new(pooler.as_ref().map_or(server.url(), PgBouncer::url));
        settings.listen_url = POOLED.then(|| server.url());
        open(&settings.url).await.install(&Requirements::default()).await.unwrap();
        Self { settings, _servers: (pooler, server) }
    }

    async fn open(&self) -> Arc<dyn Log> {
        connect(&self.settings).await.unwrap().log().unwrap()
    }

    async fn prune_everything(&self) {
        prune_everything(&self.settings.url).await;
    }
}

mod direct {
    freshline_testkit::log_suite!(super::Server<false>);
    freshline_testkit::registry_suite!(super::Server<false>);
}

mod pooled {
    freshline_testkit::log_suite!(super::Server<true>);
    freshline_testkit::registry_suite!(super::Server<true>);
}
