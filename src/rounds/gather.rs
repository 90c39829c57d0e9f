//! Commands that need no probe: each partition does its share, and the responses are merged.

use itertools::Itertools;

use super::draft::{Merge, Output, Placed, command, merge, placed};
use super::layout::Layout;
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::*;
use crate::engine::{Access, Handler, Indirect, evaluate, key_hash, scan_limit};
use crate::format::part_step::Step;
use crate::format::{CopyKeys, Extent};

type Gathered = (Vec<Placed>, Merge);

/// For any read, and for the writes that are named here.
pub fn gather(whole: &Command, layout: &Layout) -> Result<Gathered> {
    if let Some(owner) = layout.sole_owner(&whole.keys())? {
        return Ok((
            vec![command(owner, whole.clone())],
            merge(|mut it| it.remove(0).into_response()),
        ));
    }
    let everywhere =
        || Ok::<_, Error>(layout.all()?.iter().map(|&it| command(it, whole.clone())).collect());
    match &whole.request {
        Some(Request::KeyFlush(_)) => Ok((everywhere()?, merge(|_| FlushResponse {}.into()))),
        Some(Request::KeyCount(_)) => Ok((everywhere()?, merge(add_counts))),
        Some(Request::KeyScan(scan)) => {
            let limit = scan_limit(scan.limit) as usize;
            Ok((everywhere()?, merge(move |pages| merge_pages(pages, limit))))
        }
        Some(Request::KeyDelete(it)) => sum(
            layout,
            &it.keys,
            |keys| KeyServiceDeleteRequest { keys, ..Default::default() },
            |it| it.deleted(),
            |deleted| KeyServiceDeleteResponse { deleted }.into(),
        ),
        Some(Request::KeyExists(it)) => sum(
            layout,
            &it.keys,
            |keys| ExistsRequest { keys },
            |it| it.count(),
            |count| ExistsResponse { count }.into(),
        ),
        Some(Request::KeyRevisions(it)) => each(
            layout,
            &it.keys,
            |keys| RevisionsRequest { keys },
            |it| it.revisions,
            |revisions| RevisionsResponse { revisions }.into(),
        ),
        Some(Request::KeyDescribe(it)) => each(
            layout,
            &it.keys,
            |keys| DescribeRequest { keys },
            |it| it.keys,
            |keys| DescribeResponse { keys }.into(),
        ),
        Some(Request::HyperloglogCountEach(it)) => each(
            layout,
            &it.keys,
            |keys| CountEachRequest { keys },
            |it| it.counts,
            |counts| CountEachResponse { counts }.into(),
        ),
        _ => {
            let whole = whole.clone();
            let steps = copies_for(&whole, layout, |_| true)?;
            let merge: Merge = Box::new(move |outputs, limits| {
                let copies = outputs.into_iter().flat_map(|it| it.copies).collect();
                let response = evaluate(&whole, copies, *limits)?.response;
                limits.reply_bytes =
                    limits.reply_bytes.saturating_sub(response.encoded_len() as u64);
                Ok(response)
            });
            Ok((steps, merge))
        }
    }
}

/// Steps that copy as much of each wanted key as the command can depend on.
pub fn copies_for(
    whole: &Command,
    layout: &Layout,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Placed>> {
    let keys = whole.keys();
    let extents = keys.declared().iter().filter(|it| is_wanted(it.key)).map(|declared| {
        let extent = match (&whole.request, declared.access, declared.indirect) {
            (Some(Request::HyperloglogCount(_)), ..) => Extent::Union,
            (.., Indirect::All) => Extent::Whole,
            (Some(Request::HyperloglogMerge(_)), ..) | (_, Access::Read, _) => Extent::Operand,
            // It is replaced, or only its type counts.
            (_, Access::Write, _) => Extent::Unspecified,
        };
        (declared.key, extent)
    });
    let extents =
        extents.sorted_by_key(|&(_, extent)| std::cmp::Reverse(extent)).unique_by(|it| it.0);
    let mut steps = Vec::new();
    for (partition, extents) in layout.group(extents, |it| it.0)? {
        for (extent, keys) in &extents.into_iter().chunk_by(|it| it.1) {
            let keys = keys.map(|it| it.0.into()).collect();
            steps.push(placed(partition, Step::Copy(CopyKeys { keys, extent: extent.into() })));
        }
    }
    Ok(steps)
}

/// For a command whose response is a sum over its keys.
fn sum<C: Call + 'static>(
    layout: &Layout,
    keys: &[String],
    request: fn(Vec<String>) -> C,
    number: fn(C::Response) -> u64,
    response: fn(Option<u64>) -> Response,
) -> Result<Gathered> {
    let groups = layout.group(keys.iter().cloned(), |key| key)?;
    let steps = groups.into_iter().map(|(partition, keys)| command(partition, request(keys)));
    let add = move |outputs: Vec<Output>| {
        response(Some(outputs.into_iter().map(|it| number(it.response_to::<C>())).sum()))
    };
    Ok((steps.collect(), merge(add)))
}

/// For a command whose response has an item for each of its keys.
fn each<C: Call + 'static, T: 'static>(
    layout: &Layout,
    keys: &[String],
    request: fn(Vec<String>) -> C,
    items: fn(C::Response) -> Vec<T>,
    response: fn(Vec<T>) -> Response,
) -> Result<Gathered> {
    let mut steps = Vec::new();
    let mut places = Vec::new();
    for (partition, group) in layout.group(keys.iter().enumerate(), |it| it.1)? {
        places.extend(group.iter().map(|it| it.0));
        steps.push(command(partition, request(group.into_iter().map(|it| it.1.clone()).collect())));
    }
    let put_in_order = move |outputs: Vec<Output>| {
        let all = outputs.into_iter().flat_map(|it| items(it.response_to::<C>()));
        response(places.into_iter().zip(all).sorted_by_key(|it| it.0).map(|it| it.1).collect())
    };
    Ok((steps, merge(put_in_order)))
}

fn add_counts(outputs: Vec<Output>) -> Response {
    let counts =
        outputs.into_iter().map(Output::response_to::<KeyServiceCountRequest>).collect_vec();
    KeyServiceCountResponse {
        count: Some(counts.iter().map(KeyServiceCountResponse::count).sum()),
        expiring: Some(counts.iter().map(KeyServiceCountResponse::expiring).sum()),
    }
    .into()
}

/// A cursor is a key's hash, so the pages are whole up to the lowest of their cursors.
fn merge_pages(outputs: Vec<Output>, limit: usize) -> Response {
    let pages = outputs.into_iter().map(Output::response_to::<KeyServiceScanRequest>).collect_vec();
    let lowest = pages.iter().filter_map(|page| page.cursor).min();
    let keys = pages.into_iter().flat_map(|page| page.keys).map(|key| (key_hash(&key), key));
    let keys = keys.sorted().collect_vec();
    let past_limit = keys.iter().map(|it| it.0).dedup().nth(limit);
    let cursor = lowest.into_iter().chain(past_limit).min();
    let keys = keys.into_iter().take_while(|it| cursor.is_none_or(|cursor| it.0 < cursor));
    KeyServiceScanResponse { keys: keys.map(|it| it.1).collect(), cursor }.into()
}
