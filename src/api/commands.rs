//! Requests as commands. The build lists them from the protos, for this macro to pass on:
//!
//! ```text
//! with_commands!   "BitmapService/SetBit" BitmapSetBit(SetBitRequest) -> SetBitResponse [request_id];
//! ```

use prost::Message;

use super::codec::decode;
use super::command::Request;
use super::reply::Response;
use super::*;

include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// A unary request that can travel as a [`Command`].
pub trait Call: Into<Command> {
    type Response;

    /// `None` if this is the response to some other call.
    fn response(reply: Response) -> Option<Self::Response>;
}

/// A response as it is in a `Reply`, which keeps the largest in a box.
trait Unboxed<T> {
    fn unboxed(self) -> T;
}

impl<T> Unboxed<T> for T {
    fn unboxed(self) -> T {
        self
    }
}

impl<T> Unboxed<T> for Box<T> {
    fn unboxed(self) -> T {
        *self
    }
}

pub type CommandDecoder = fn(&[u8]) -> Result<Command>;

macro_rules! conversions {
    ($($rpc:literal $variant:ident($request:ident) -> $response:ident [$($id:ident)?];)*) => {
        $(
            impl From<$request> for Command {
                fn from(request: $request) -> Self {
                    Self { request: Some(Request::$variant(request)) }
                }
            }

            impl From<$response> for Response {
                #[allow(clippy::useless_conversion, reason = "some are boxed")]
                fn from(response: $response) -> Self {
                    Self::$variant(response.into())
                }
            }

            impl Call for $request {
                type Response = $response;

                fn response(reply: Response) -> Option<$response> {
                    match reply {
                        Response::$variant(response) => Some(response.unboxed()),
                        _ => None,
                    }
                }
            }
        )*

        /// As the reply of the command's own call, with no `Reply` around it.
        impl Response {
            pub fn bare_len(&self) -> usize {
                match self {
                    $(Self::$variant(response) => response.encoded_len(),)*
                    Self::Error(error) => error.encoded_len(),
                }
            }

            pub fn encode_bare(&self, to: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(response) => response.encode_raw(to),)*
                    Self::Error(error) => error.encode_raw(to),
                }
            }
        }

        impl Command {
            /// What reads the request of this call, if it is a command.
            pub(super) fn decoder(rpc: &str) -> Option<CommandDecoder> {
                match rpc {
                    $($rpc => Some(|bytes| decode::<$request>(bytes).map(Self::from)),)*
                    _ => None,
                }
            }

            /// The call that the command stands for, such as "BitmapService/SetBit".
            pub fn rpc(&self) -> Option<&'static str> {
                self.request.as_ref().map(|request| match request {
                    $(Request::$variant(_) => $rpc,)*
                })
            }

            /// Takes the request ID out, leaving what two tries of one request have in common.
            pub fn take_request_id(&mut self) -> String {
                match &mut self.request {
                    $($(Some(Request::$variant(request)) => std::mem::take(&mut request.$id),)?)*
                    _ => String::new(),
                }
            }
        }
    };
}
with_commands!(conversions);

impl Command {
    /// Whether it is a read whose work and reply are small, whatever its keys hold.
    pub fn is_lookup(&self) -> bool {
        const FEW: usize = 64;
        match &self.request {
            Some(Request::KeyExists(it)) => it.keys.len() <= FEW,
            Some(Request::BitmapGetBits(it)) => it.offsets.len() <= FEW,
            Some(Request::GeoGet(it)) => it.names.len() <= FEW,
            Some(
                Request::KeyType(_)
                | Request::KeyTtl(_)
                | Request::BitmapGetBit(_)
                | Request::BitmapLength(_)
                | Request::GeoDistance(_)
                | Request::GeoCount(_)
                | Request::StreamLength(_),
            ) => true,
            _ => false,
        }
    }

    /// Whether it may wait for entries.
    pub fn blocks(&self) -> bool {
        match &self.request {
            Some(Request::StreamFetch(fetch)) => fetch.block.is_some(),
            Some(Request::StreamFetchGroup(fetch)) => fetch.block.is_some(),
            _ => false,
        }
    }
}

impl ExecuteResponse {
    /// What each command would have given as a call of its own.
    pub fn into_outcomes(self) -> Vec<Result<Response>> {
        let outcome = |reply: Reply| match reply.response {
            Some(Response::Error(error)) => Err(error.into()),
            Some(response) => Ok(response),
            None => Err(Reason::OutcomeUnknown.error("the reply is of a kind that is not known")),
        };
        self.results.into_iter().map(outcome).collect()
    }
}
