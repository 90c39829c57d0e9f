package fourfold

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "fourfold/gen"
)

// createGroups returns the policy of each group that it created, by key.
func (c *consumer) createGroups(ctx context.Context) (map[string]*pb.GroupPolicy, error) {
	if c.Create == nil {
		return nil, nil
	}
	policy := withDefaults(c.Create.Policy)
	created := map[string]*pb.GroupPolicy{}
	for _, key := range c.Keys {
		_, err := c.client.Stream.CreateGroup(ctx, &pb.CreateGroupRequest{
			Key: key, Group: c.Group, Start: cmp.Or(c.Create.Start, "0"), Policy: policy, CreateStream: true,
		})
		if err == nil {
			created[key] = policy
		} else if Reason(err) != "BUSYGROUP" {
			return nil, err
		}
	}
	return created, nil
}

func withDefaults(given *pb.GroupPolicy) *pb.GroupPolicy {
	policy := &pb.GroupPolicy{}
	proto.Merge(policy, given)
	policy.AckDeadline = cmp.Or(policy.AckDeadline, durationpb.New(30*time.Second))
	policy.IdleConsumerTimeout = cmp.Or(policy.IdleConsumerTimeout, durationpb.New(time.Hour))
	return policy
}

// readPolicy returns nil if the group has no policy. It leaves a missing group for ReadGroup to report.
func (c *consumer) readPolicy(ctx context.Context, key string) (*pb.GroupPolicy, error) {
	reply, err := c.client.Stream.ListGroups(ctx, &pb.ListGroupsRequest{Key: key, Start: c.Group})
	if err != nil && Reason(err) != "NO_SUCH_KEY" {
		return nil, err
	}
	if groups := reply.GetGroups(); len(groups) > 0 && groups[0].Name == c.Group {
		return groups[0].Policy, nil
	}
	return nil, nil
}

func (c *consumer) warnOfDifferences(key string, actual *pb.GroupPolicy) {
	if c.Create == nil {
		return
	}
	found := differences("", c.Create.Policy.ProtoReflect(), actual.ProtoReflect())
	if len(found) == 0 {
		return
	}
	message := "fourfold: the group's policy differs from the one in code, and applies until UpdateGroupPolicy changes it"
	if actual == nil {
		message = "fourfold: the group has no policy, and the one in code does not apply until UpdateGroupPolicy sets it"
	}
	c.logger.Warn(message, "key", key, "differences", strings.Join(found, "; "))
}

// differences describes each field that is set in wanted, and has another value in actual.
func differences(prefix string, wanted, actual protoreflect.Message) (found []string) {
	fields := wanted.Descriptor().Fields()
	for at := range fields.Len() {
		field := fields.Get(at)
		if !wanted.Has(field) {
			continue
		}
		name := prefix + string(field.Name())
		if field.Message() != nil && field.Message().FullName() != "google.protobuf.Duration" {
			found = append(found, differences(name+".", wanted.Get(field).Message(), actual.Get(field).Message())...)
		} else if inCode, inGroup := describe(wanted, field), describe(actual, field); inCode != inGroup {
			found = append(found, fmt.Sprintf("%s is %s in code and %s in the group", name, inCode, inGroup))
		}
	}
	return found
}

func describe(message protoreflect.Message, field protoreflect.FieldDescriptor) string {
	if !message.Has(field) {
		return "unset"
	}
	switch value := message.Get(field).Interface().(type) {
	case string:
		return fmt.Sprintf("%q", value)
	case protoreflect.Message:
		// The server rounds durations up to the millisecond.
		duration := value.Interface().(*durationpb.Duration).AsDuration()
		return (duration + time.Millisecond - 1).Truncate(time.Millisecond).String()
	default:
		return fmt.Sprint(value)
	}
}
