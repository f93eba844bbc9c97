//! Walking through graphs, and resolving their names to blobs.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::path::Path;

use ritornello_ir::DType;
use ritornello_schemas::NetDef;

use super::builder::{Builder, op};
use super::constant::Constants;
use super::function::{self, Functions};
use super::node::Node;
use super::sequence::Sequences;
use super::{Result, ensure, order, ports, proto, rules};
use crate::NetFile;

/// Functions that call each other could otherwise unfold without end.
const DEEPEST_SCOPE: usize = 48;
const MOST_NODES: usize = 1 << 20;

/// What all scopes of one model share.
pub struct Importer<'a> {
    builder: Builder,
    pub constants: Constants<'a>,
    pub sequences: Sequences,
    functions: Functions<'a>,
    nodes: Cell<usize>,
}

/// The names of one graph or function call.
pub struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    outer: Option<&'a Scope<'a>>,
    /// `None` is an optional input of a function that its caller leaves out.
    blobs: RefCell<HashMap<String, Option<String>>>,
    pub opset: i64,
    /// The attributes of the function call that this scope is in.
    pub bound: BTreeMap<&'a str, &'a proto::Attribute>,
    depth: usize,
}

impl Deref for Scope<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.importer.builder
    }
}

/// Translates a model's main graph, whose values keep their names as blobs.
pub fn import(
    graph: &proto::Graph,
    opset: i64,
    functions: Functions<'_>,
    path: Option<&Path>,
) -> Result<NetFile> {
    let (builder, sequences, nodes) = Default::default();
    let importer = Importer { builder, constants: Constants::new(path), sequences, functions, nodes };
    let (blobs, bound) = Default::default();
    let scope = Scope { importer: &importer, outer: None, blobs, opset, bound, depth: 0 };
    let written = graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str);
    let inputs: Vec<&str> = parameters(graph).collect();
    let weights = graph.initializers.iter().map(proto::Tensor::name);
    inputs.iter().copied().chain(weights).chain(written).for_each(|name| drop(scope.reserve(name)));

    let (mut net, outputs) = scope.net(graph.name(), || {
        inputs.iter().try_for_each(|name| scope.define_input(name, ports::narrow_type(graph, name)))?;
        scope.translate_graph(graph)
    })?;
    importer.sequences.refuse(&outputs)?;
    let init = NetDef::new(format!("{}_init", graph.name()), importer.constants.take_weights());
    let weights = init.op.iter().flat_map(|fill| fill.output.clone());
    net.external_input = inputs.into_iter().map(String::from).chain(weights).collect();
    net.external_output = outputs;
    net.arg.extend(ports::declarations(graph));
    Ok(NetFile { net, init: (!init.op.is_empty()).then_some(init), foreign: BTreeSet::new() })
}

/// The inputs of a graph that have no initializer.
pub fn parameters(graph: &proto::Graph) -> impl Iterator<Item = &str> {
    let names = graph.inputs.iter().map(proto::Port::name);
    names.filter(|&name| graph.initializers.iter().all(|weight| weight.name() != name))
}

impl<'a> Scope<'a> {
    /// A scope inside this one. A function's does not see the names around it.
    pub fn inner(&'a self, sees_outer: bool) -> Result<Self> {
        ensure!(self.depth < DEEPEST_SCOPE, "graphs and functions are nested more than {DEEPEST_SCOPE} deep");
        let (outer, bound, depth) = (sees_outer.then_some(self), self.bound.clone(), self.depth + 1);
        Ok(Self {
            importer: self.importer,
            outer,
            blobs: RefCell::default(),
            opset: self.opset,
            bound,
            depth,
        })
    }

    /// Makes `name` stand for a blob.
    pub fn bind(&self, name: &str, blob: Option<&str>) -> Result<()> {
        let earlier = self.blobs.borrow_mut().insert(name.into(), blob.map(String::from));
        ensure!(earlier.is_none(), "{name:?} is defined twice");
        Ok(())
    }

    /// A blob for a new value.
    fn define(&self, name: &str) -> Result<String> {
        let blob = if self.depth == 0 { name.to_owned() } else { self.reserve(name) };
        self.bind(name, Some(&blob)).map(|()| blob)
    }

    /// An input of the model, which may be fed in a wider type than a `narrow` one that it declares.
    fn define_input(&self, name: &str, narrow: Option<DType>) -> Result<()> {
        let Some(dtype) = narrow else { return self.define(name).map(drop) };
        let narrowed =
            self.named_after(name, || self.result(op("OnnxNarrow", [name]).with("to", dtype.long_name())));
        self.bind(name, Some(&narrowed))
    }

    fn find(&self, name: &str) -> Result<Option<String>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.blobs.borrow().get(name).cloned());
        Ok(found
            .or(name.is_empty().then_some(None))
            .ok_or_else(|| format!("{name:?} is read before it is defined"))?)
    }

    /// The blob that a name stands for.
    pub fn blob(&self, name: &str) -> Result<String> {
        Ok(self.find(name)?.ok_or_else(|| format!("the output {name:?} has no value"))?)
    }

    /// Adds the operators of a subgraph for these arguments, and returns the blobs of its results.
    pub fn call(&self, graph: &proto::Graph, arguments: &[String]) -> Result<Vec<String>> {
        let (scope, names) = (self.inner(true)?, Vec::from_iter(parameters(graph)));
        let (expected, given) = (arguments.len(), names.len());
        ensure!(given == expected, "expected a subgraph with {expected} inputs, but it has {given}");
        names.iter().zip(arguments).try_for_each(|(name, blob)| scope.bind(name, Some(blob)))?;
        scope.translate_graph(graph)
    }

    /// Copies each result to the output in its place.
    pub fn copy(&self, results: &[String], outputs: &[String]) -> Result<()> {
        let (given, named) = (results.len(), outputs.len());
        ensure!(named <= given, "there are {named} outputs, but only {given} results");
        self.importer.sequences.refuse(results)?;
        results.iter().zip(outputs).for_each(|(result, output)| self.write(op("Copy", [result]), [output]));
        Ok(())
    }

    fn translate_graph(&self, graph: &proto::Graph) -> Result<Vec<String>> {
        ensure!(graph.sparse_initializers.is_empty(), "sparse initializers are not supported");
        for tensor in &graph.initializers {
            let added = self.importer.constants.add_initializer(tensor, &self.define(tensor.name())?);
            added.map_err(|cause| format!("initializer {:?}: {cause}", tensor.name()))?;
        }
        self.translate_nodes(&graph.nodes)?;
        graph.outputs.iter().map(|output| self.blob(output.name())).collect()
    }

    /// Adds the operators of each node, after those of the nodes that it reads from.
    pub fn translate_nodes(&self, nodes: &[proto::Node]) -> Result<()> {
        for index in order::topological(nodes, |name| self.find(name).is_ok()) {
            let node = &nodes[index];
            self.importer.nodes.update(|count| count + 1);
            ensure!(self.importer.nodes.get() <= MOST_NODES, "the model unfolds to over {MOST_NODES} nodes");
            let name = if node.name().is_empty() { index.to_string() } else { format!("{:?}", node.name()) };
            self.translate(node).map_err(|cause| format!("node {name} ({}): {cause}", node.op_type()))?;
        }
        Ok(())
    }

    fn translate(&self, source: &proto::Node) -> Result<()> {
        let node = self.resolve(source)?;
        let Some(stem) = node.outputs.first() else { return Ok(()) };
        self.importer.sequences.check_inputs(&node)?;
        self.named_after(stem, || match (self.importer.functions.find(source), rules::find(source)) {
            (Some(function), _) => function::inline(self, &node, function),
            (None, Some(rule)) => rule.apply(self, &node),
            (None, None) => rules::foreign(self, &node, source),
        })?;
        let unread = Vec::from_iter(node.unread.take().into_keys());
        ensure!(unread.is_empty(), "attributes {unread:?} are not supported");
        Ok(())
    }

    fn resolve<'n>(&'n self, node: &'n proto::Node) -> Result<Node<'n>> {
        let mut inputs = node.inputs.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        inputs.truncate(inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        // The meaning of these depends on how many outputs they have.
        let keeps_all = matches!(node.op_type(), "Split" | "Scan" | "Loop" | "TopK");
        let named =
            node.outputs.iter().rposition(|name| keeps_all || !name.is_empty()).map_or(0, |last| last + 1);
        let output =
            |name: &String| if name.is_empty() { Ok(self.reserve("unused")) } else { self.define(name) };
        let outputs = node.outputs[..named].iter().map(output).collect::<Result<_>>()?;
        let attributes = node.attributes.iter().filter_map(|attribute| match attribute.reference() {
            "" => Some((attribute.name(), attribute)),
            reference => Some((attribute.name(), *self.bound.get(reference)?)),
        });
        Ok(Node {
            op_type: node.op_type(),
            opset: self.opset,
            inputs,
            outputs,
            unread: RefCell::new(attributes.collect()),
        })
    }
}
