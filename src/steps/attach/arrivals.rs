//! Waiting for volumes to become disks. However many are awaited, each device event costs one scan.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};

use crate::aws::ec2::Ec2;
use crate::failure::Result;
use crate::host::events::BlockEvents;
use crate::ids::VolumeId;
use crate::storage::inventory::Inventory;

/// A scan, and the events since just before it.
type Scan = Shared<LocalBoxFuture<'static, (Result<Rc<Inventory>>, BlockEvents)>>;

pub struct Arrivals {
    ec2: Ec2,
    latest: RefCell<Option<Scan>>,
}

impl Arrivals {
    pub fn new(ec2: Ec2) -> Self {
        Self { ec2, latest: RefCell::default() }
    }

    /// Returns once the volume is a disk here.
    pub async fn of(&self, id: &VolumeId) -> Result<()> {
        let mut scan = self.latest.borrow_mut().get_or_insert_with(|| self.scan(None)).clone();
        loop {
            let (inventory, events) = scan.clone().await;
            // sysfs lists a disk a moment before it can be opened, and opening it has its partitions read.
            if let Some(disk) = inventory?.disk(id)
                && disk.pin().await.is_ok()
            {
                return Ok(());
            }
            let mut latest = self.latest.borrow_mut();
            latest.take_if(|latest| latest.ptr_eq(&scan));
            scan = latest.get_or_insert_with(|| self.scan(Some(events))).clone();
        }
    }

    fn scan(&self, after: Option<BlockEvents>) -> Scan {
        let ec2 = self.ec2.clone();
        let work = async move {
            if let Some(events) = after {
                events.next().await;
            }
            let events = BlockEvents::subscribe();
            (Inventory::scan(&ec2).await.map(Rc::new), events)
        };
        work.boxed_local().shared()
    }
}
