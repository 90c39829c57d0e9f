package fourfold

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Error is a failed call. It also works with status.Code, and matches context.Canceled or
// context.DeadlineExceeded in errors.Is when it has that code.
type Error struct {
	Code    codes.Code
	Message string
	// Reason is the server's stable name for the cause, such as "WRONGTYPE". If it is empty, the
	// error did not come from the server, and a write may or may not have been made.
	Reason string

	status *status.Status
}

func (e *Error) Error() string {
	if e.Reason == "" {
		return fmt.Sprintf("fourfold: %s: %s", e.Code, e.Message)
	}
	return fmt.Sprintf("fourfold: %s (%s): %s", e.Code, e.Reason, e.Message)
}

// GRPCStatus returns the status with all of its details.
func (e *Error) GRPCStatus() *status.Status {
	if e.status == nil {
		return status.New(e.Code, e.Message)
	}
	return e.status
}

// Is matches the context package's errors by code.
func (e *Error) Is(target error) bool {
	return target == context.Canceled && e.Code == codes.Canceled ||
		target == context.DeadlineExceeded && e.Code == codes.DeadlineExceeded
}

// Reason returns the server's reason for err, or "" if it has none.
func Reason(err error) string {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Reason
	}
	return ""
}

func asError(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	found, ok := status.FromError(err)
	if !ok {
		found = status.FromContextError(err)
	}
	failure := &Error{Code: found.Code(), Message: found.Message(), status: found}
	for _, detail := range found.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "fourfold" {
			failure.Reason = info.Reason
		}
	}
	return failure
}

// sendError tells a request that cannot be encoded, such as a key that is not UTF-8, from a broken
// stream. gRPC reports both as Internal, and only the second is worth a retry.
func sendError(err error, request any) *Error {
	failure := asError(err)
	if message, ok := request.(proto.Message); ok && failure.Code == codes.Internal {
		if _, err := proto.Marshal(message); err != nil {
			return invalidArgument(err.Error())
		}
	}
	return failure
}

// invalidArgument refuses a request as the server would.
func invalidArgument(message string) *Error {
	return &Error{Code: codes.InvalidArgument, Reason: "INVALID_ARGUMENT", Message: message}
}

// blamesNode says whether another address might do better.
func (e *Error) blamesNode() bool {
	switch e.Code {
	case codes.Unavailable:
		return true
	case codes.Internal, codes.Unknown, codes.Canceled:
		// These are what a reset HTTP/2 stream or a proxy's failure turns into.
		return e.Reason == ""
	}
	return false
}

func (e *Error) isTransient() bool {
	return e.blamesNode() || e.Reason == "OVERLOADED" || e.Reason == "OUTCOME_UNKNOWN"
}
