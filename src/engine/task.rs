//! Steps with their own types hidden, so that one list can hold them all.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::failure::Result;
use crate::host::programs::Program;
use crate::steps::{Action, Description, Plan, Step};

/// One planned action. It does nothing until `work` is awaited.
pub struct Task {
    pub description: Description,
    pub writes_disk: bool,
    pub work: LocalBoxFuture<'static, Result<()>>,
}

pub trait AnyStep {
    fn programs(&self) -> Vec<Program>;

    /// Observes and plans.
    fn prepare(self: Rc<Self>) -> LocalBoxFuture<'static, Result<Plan<Task>>>;
}

impl<S: Step + 'static> AnyStep for S {
    fn programs(&self) -> Vec<Program> {
        Step::programs(self)
    }

    fn prepare(self: Rc<Self>) -> LocalBoxFuture<'static, Result<Plan<Task>>> {
        async move {
            let plan = self.plan(self.observe().await?)?;
            Ok(plan.map(|action| {
                let step = self.clone();
                Task {
                    description: action.describe(),
                    writes_disk: action.writes_disk(),
                    work: async move { step.apply(&action).await }.boxed_local(),
                }
            }))
        }
        .boxed_local()
    }
}
