//! Seeing one volume through from request to disk.
//!
//! AttachVolume has no client token and EC2's reads lag, so no single answer is final. Only the disk is proof.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Attach, Request, refusals};
use crate::aws::ApiError;
use crate::aws::ec2::Volume;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity;
use crate::host::retry::Pace;
use crate::ids::VolumeId;
use crate::storage::point::AttachmentPoint;

/// A healthy attach is over before the first look, so it costs no further reads.
const FIRST_LOOK: Duration = Duration::from_secs(4);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// This many reads in a row without the attachment mean that EC2 dropped it, and not that the reads are stale.
const MISSES_TO_BELIEVE: u32 = 4;
const STUCK_AFTER: Duration = Duration::from_secs(90);
const MAX_RESTARTS: u32 = 2;
/// How long EC2 may go on refusing a volume that it describes as free.
const CONTRADICTION_PATIENCE: Duration = Duration::from_secs(15);

enum Setback {
    PointTaken,
    Dropped,
    Stuck,
}

impl Attach {
    pub(super) async fn attach(&self, request: &Request) -> Result<()> {
        let id = &request.volume.id;
        let _wait = activity::wait_or(stuck(id));
        tokio::select! {
            appeared = self.arrivals.of(id) => appeared,
            failure = self.pursue(request) => Err(failure),
        }
    }

    /// Asks and watches until there is no hope left. The disk's arrival cancels this.
    async fn pursue(&self, request: &Request) -> Failure {
        let (volume, mut restarts) = (&request.volume, 0);
        for (index, point) in request.points.iter().enumerate() {
            match self.attempt(request, point, request.under_way && index == 0).await {
                Err(failure) => return failure,
                Ok(Setback::PointTaken) => tracing::info!("{} is taken after all; trying the next", point.device()),
                Ok(Setback::Dropped) if volume.origin.key.is_some() => {
                    let principal = self.ec2.session.principal();
                    return refusals::key_refused(
                        volume,
                        &request.key,
                        &principal,
                        "accepted, then dropped, the attach of",
                    );
                }
                Ok(Setback::Dropped | Setback::Stuck) if restarts == MAX_RESTARTS => return stuck(&volume.id),
                Ok(Setback::Dropped | Setback::Stuck) => {
                    restarts += 1;
                    tracing::info!("the attach of {} did not complete; starting over at another point", volume.id);
                    if let Err(error) = self.ec2.cancel_attach(&volume.id).await {
                        return stuck(&volume.id).because(&error.into());
                    }
                }
            }
        }
        refusals::no_room(&volume.id).detail("EC2 refused every attachment point as already in use.")
    }

    async fn attempt(&self, request: &Request, point: &AttachmentPoint, under_way: bool) -> Result<Setback> {
        if !under_way && !self.ask(request, point).await? {
            return Ok(Setback::PointTaken);
        }
        let (own, start, mut misses) = (self.ec2.own_id().await?, Instant::now(), 0);
        sleep(FIRST_LOOK).await;
        loop {
            let attachments = self.ec2.volume(&request.volume.id).await?.map(|v| v.attachments).unwrap_or_default();
            let attachment = attachments.iter().find(|attachment| attachment.instance == **own);
            misses = if attachment.is_some() { 0 } else { misses + 1 };
            if misses == MISSES_TO_BELIEVE {
                return Ok(Setback::Dropped);
            }
            // A short deadline still leaves time to start over.
            let overdue = start.elapsed() > STUCK_AFTER.min(self.deadline / 3);
            if overdue && attachment.is_some_and(|attachment| attachment.state == "attaching") {
                return Ok(Setback::Stuck);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Returns true once EC2 has accepted the attach, and false if the point is taken.
    async fn ask(&self, request: &Request, point: &AttachmentPoint) -> Result<bool> {
        let (own, mut volume) = (self.ec2.own_id().await?, request.volume.clone());
        let (mut pace, mut refused_since) = (Pace::new(), None);
        let wait = activity::wait_or(stuck(&volume.id));
        loop {
            // A Multi-Attach volume would be accepted while its last holder is still writing to it.
            if let Some(holder) = refusals::other_holder(&volume, own) {
                self.check_holder(&volume).await?;
                wait.update(
                    refusals::in_use(&volume, holder).detail("That instance is letting go, but has not finished."),
                );
                sleep(LOOK_EVERY).await;
            } else {
                let Err(error) = self.ec2.attach(&volume.id, &point.device()).await else { return Ok(true) };
                let unsettled = [
                    "VolumeInUse",
                    "IncorrectState",
                    "IncorrectInstanceState",
                    "InvalidVolume.NotFound",
                    "InvalidInstanceID.NotFound",
                ];
                let name_refused = error.is("InvalidParameterValue")
                    && (error.message.contains("already in use")
                        || error.message.contains("not a valid EBS device name"));
                if !name_refused && !unsettled.iter().any(|code| error.is(code)) {
                    return Err(self.explain(request, error).await);
                }
                // The refusal may be of a repeat, when the reply to a request that took effect was lost.
                volume = self.ec2.volume(&volume.id).await?.unwrap_or(volume);
                let ours = volume.attachments.iter().find(|attachment| attachment.instance == **own);
                if ours.is_some_and(|attachment| attachment.state.starts_with("attach")) {
                    return Ok(true);
                } else if name_refused {
                    return Ok(false);
                }
                let settling = volume.state == "creating" || !volume.attachments.is_empty();
                if !settling && refused_since.get_or_insert_with(Instant::now).elapsed() > CONTRADICTION_PATIENCE {
                    return Err(self.explain(request, error).await);
                }
                wait.update(stuck(&volume.id).because(&error.into()));
                pace.pause().await;
            }
            volume = self.ec2.volume(&volume.id).await?.unwrap_or(volume);
        }
    }

    /// Fails if another instance has the volume and is not on its way to letting go.
    pub(super) async fn check_holder(&self, volume: &Volume) -> Result<()> {
        let Some(holder) = refusals::other_holder(volume, self.ec2.own_id().await?) else { return Ok(()) };
        if holder.state == "detaching" {
            return Ok(());
        }
        let state = match holder.instance.as_str() {
            "" => "running".into(),
            id => self.ec2.instance(id).await?.map_or("terminated".into(), |instance| instance.state),
        };
        if ["shutting-down", "terminated"].contains(&state.as_str()) {
            Ok(())
        } else {
            Err(refusals::in_use(volume, holder))
        }
    }

    async fn explain(&self, request: &Request, error: ApiError) -> Failure {
        let (volume, session) = (&request.volume, &self.ec2.session);
        let (region, zone) = session.imds.known_identity().map_or(("", ""), |i| (&i.region, &i.availability_zone));
        match error.code.as_deref().unwrap_or_default() {
            "CustomerKeyHasBeenRevoked" => {
                refusals::key_refused(volume, &request.key, &session.principal(), "would not attach")
            }
            "InvalidVolume.ZoneMismatch" => refusals::wrong_zone(volume, zone),
            "InvalidVolume.NotFound" => refusals::not_found(&volume.id, region),
            "AttachmentLimitExceeded" => {
                let count = self.ec2.own_instance().await.map(|instance| instance.mapping.len());
                count.iter().fold(refusals::no_room(&volume.id), |f, count| {
                    f.detail(format!("It has {count} volumes attached."))
                })
            }
            _ => {
                let failure = Failure::from(error);
                Failure { message: format!("cannot attach {}: {}", volume.id, failure.message), ..failure }
            }
        }
    }
}

fn stuck(id: &VolumeId) -> Failure {
    Failure::new(Cause::AttachStuck, format!("{id} did not arrive as a disk."))
        .fix("look at the volume's state in EC2 and at `dmesg`, then run again.")
}
