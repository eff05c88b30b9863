//! How a launched instance knows its name: the instances of one launch share tags that list the names, and each takes
//! the one at its launch index.

use std::collections::BTreeMap;

use crate::aws::imds::Imds;
use crate::failure::Result;
use crate::hostlist;
use crate::ids::NodeName;

pub const CLUSTER_TAG: &str = "pcboot:cluster-id";
const MAX_TAG_VALUE: usize = 256;

fn key(part: usize) -> String {
    format!("pcboot:nodes-{part}")
}

pub fn tags(cluster_id: &str, names: &[String]) -> BTreeMap<String, String> {
    let lists = (1..).map(key).zip(hostlist::fold(names, MAX_TAG_VALUE));
    lists.chain([(CLUSTER_TAG.into(), cluster_id.into())]).collect()
}

/// The names that these tags list, in the order of the launch.
pub fn names(tags: &BTreeMap<String, String>) -> Vec<String> {
    (1..).map_while(|part| hostlist::expand(tags.get(&key(part))?).ok()).flatten().collect()
}

/// This instance's name, if `pcboot fleet` launched it.
pub async fn own_name(imds: &Imds) -> Result<Option<NodeName>> {
    let mut tags = BTreeMap::new();
    while let Some(list) = imds.tag(&key(tags.len() + 1)).await? {
        tags.insert(key(tags.len() + 1), list);
    }
    if tags.is_empty() {
        return Ok(None);
    }
    Ok(names(&tags).get(imds.launch_index().await?).and_then(|name| name.parse().ok()))
}
