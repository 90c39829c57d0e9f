//! Messages whose generated form is unusual: maps, a field named by a keyword, and recursion.

use std::collections::HashMap;

use fourfold_client::proto::*;

use crate::server::Server;
use crate::support::scenario;

#[test]
fn attributes_are_maps() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let position = Some(Position { longitude: Some(116.0), latitude: Some(39.0) });
        let members =
            ["a", "b"].map(|name| NewMember { name: name.into(), position, ..Default::default() });
        let cars = GeoServiceAddRequest {
            key: "cars".into(),
            members: members.into(),
            ..Default::default()
        };
        client.geo().add(cars).await.unwrap();
        let attributes = HashMap::from([("class".to_owned(), "xl".to_owned())]);
        let change = AttributeChange {
            name: "b".into(),
            attributes: attributes.clone(),
            remove: Vec::new(),
        };
        let request = SetAttributesRequest {
            key: "cars".into(),
            members: vec![change],
            ..Default::default()
        };
        client.geo().set_attributes(request).await.unwrap();

        let test = Some(attribute_filter::Test::Equals("xl".into()));
        let bounds = Bounds { west: 100.0, south: 0.0, east: 120.0, north: 60.0 };
        let search = SearchRequest {
            key: "cars".into(),
            shape: Some(search_request::Shape::Bounds(bounds)),
            r#where: vec![AttributeFilter { attribute: "class".into(), test }],
            with_attributes: true,
            ..Default::default()
        };
        let matches = client.geo().search(search).await.unwrap().matches;
        let found = Vec::from_iter(matches.into_iter().map(|it| (it.name, it.attributes)));
        assert_eq!(found, [("b".to_owned(), attributes)]);
    });
}

#[test]
fn combinations_nest() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let bit = SetBitRequest { key: "mon".into(), value: true, ..Default::default() };
        client.bitmap().set_bit(bit).await.unwrap();
        let operation = BitOperation::Not.into();
        let inner = Combination { operation, keys: vec!["mon".into()], ..Default::default() };
        let operands = vec![Operand { source: Some(operand::Source::Combination(inner)) }];
        let operation = BitOperation::Or.into();
        let request = CombineRequest { operation, operands, ..Default::default() };
        assert_eq!(client.bitmap().combine(request).await.unwrap().count, Some(7));
    });
}
