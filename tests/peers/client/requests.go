package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Values are in base64, and IDs of members and leases in hex.
type request struct {
	ID        int
	Op        string
	TimeoutMs int
	Key       string
	Value     []byte
	Prefix    bool
	Revision  int64
	Lease     string
	TTL       int64
	// For "fill": these keys get so many random bytes each, in one transaction.
	Keys       []string
	ValueBytes int
	// For "alarm".
	Member, Alarm string
	Raised        bool
	// For "repeat": so many loops make this call for so long.
	Call              *request
	Loops, DurationMs int
	// For "spread": so many puts in all, in Loops at once, over so many keys that start with Key.
	Count, KeyCount int64
}

type object = map[string]any

func (r request) context() (context.Context, context.CancelFunc) {
	if r.TimeoutMs == 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), time.Duration(r.TimeoutMs)*time.Millisecond)
}

func hex(id uint64) string { return strconv.FormatUint(id, 16) }

func fromHex(text string) uint64 {
	id, _ := strconv.ParseUint(text, 16, 64)
	return id
}

// answer adds who answered to the fields.
func answer(h *pb.ResponseHeader, fields object) object {
	fields["clusterId"], fields["memberId"], fields["revision"] = hex(h.GetClusterId()), hex(h.GetMemberId()), h.GetRevision()
	return fields
}

func entry(kv *mvccpb.KeyValue) object {
	return object{"key": string(kv.Key), "value": string(kv.Value), "revision": kv.ModRevision}
}

func (r request) scope() []clientv3.OpOption {
	if r.Prefix {
		return []clientv3.OpOption{clientv3.WithPrefix(), clientv3.WithRev(r.Revision)}
	}
	return []clientv3.OpOption{clientv3.WithRev(r.Revision)}
}

func (r request) perform(ctx context.Context, c *clientv3.Client) (any, error) {
	lease := clientv3.LeaseID(fromHex(r.Lease))
	// The library's own Status would dial afresh, and so might reach another member behind a proxy.
	maintenance := clientv3.RetryMaintenanceClient(c, c.ActiveConnection())
	switch r.Op {
	case "get":
		got, err := c.Get(ctx, r.Key, r.scope()...)
		if err != nil {
			return nil, err
		}
		kvs := []object{}
		for _, kv := range got.Kvs {
			kvs = append(kvs, entry(kv))
		}
		return answer(got.Header, object{"kvs": kvs}), nil
	case "put":
		put, err := c.Put(ctx, r.Key, string(r.Value), clientv3.WithLease(lease))
		if err != nil {
			return nil, err
		}
		return answer(put.Header, object{}), nil
	case "create", "remove", "fill":
		return r.transact(ctx, c)
	case "delete":
		_, err := c.Delete(ctx, r.Key, r.scope()...)
		return nil, err
	case "compact":
		_, err := c.Compact(ctx, r.Revision)
		return nil, err
	case "status":
		status, err := clientv3.NewMaintenanceFromMaintenanceClient(maintenance, c).Status(ctx, "")
		if err != nil {
			return nil, err
		}
		return answer(status.Header, object{"leaderId": hex(status.Leader), "learner": status.IsLearner}), nil
	case "members":
		list, err := c.MemberList(ctx, clientv3.WithSerializable())
		if err != nil {
			return nil, err
		}
		members := []object{}
		for _, m := range list.Members {
			members = append(members, object{"id": hex(m.ID), "peerUrls": m.PeerURLs, "learner": m.IsLearner})
		}
		return answer(list.Header, object{"members": members}), nil
	case "alarm":
		action := pb.AlarmRequest_DEACTIVATE
		if r.Raised {
			action = pb.AlarmRequest_ACTIVATE
		}
		kind := pb.AlarmType(pb.AlarmType_value[r.Alarm])
		_, err := maintenance.Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: fromHex(r.Member), Alarm: kind})
		return nil, err
	case "grant":
		granted, err := c.Grant(ctx, r.TTL)
		if err != nil {
			return nil, err
		}
		return hex(uint64(granted.ID)), nil
	case "keep":
		renewals, err := c.KeepAlive(ctx, lease)
		if err != nil {
			return nil, err
		}
		for range renewals {
			send(reply{ID: r.ID})
		}
		return nil, errors.New("the lease is lost")
	case "repeat":
		return r.repeat(ctx, c)
	case "spread":
		return nil, r.spread(ctx, c)
	case "watch":
		return nil, r.watch(ctx, c)
	}
	return nil, fmt.Errorf("unknown request %q", r.Op)
}

// "create" and "remove" have the shapes of kube-apiserver's transactions, the only writes that kine takes.
func (r request) transact(ctx context.Context, c *clientv3.Client) (any, error) {
	txn := c.Txn(ctx)
	unchanged := clientv3.Compare(clientv3.ModRevision(r.Key), "=", r.Revision)
	switch r.Op {
	case "create":
		txn = txn.If(unchanged).Then(clientv3.OpPut(r.Key, string(r.Value)))
	case "remove":
		txn = txn.If(unchanged).Then(clientv3.OpDelete(r.Key)).Else(clientv3.OpGet(r.Key))
	default:
		var puts []clientv3.Op
		for _, key := range r.Keys {
			value := make([]byte, r.ValueBytes)
			rand.Read(value)
			puts = append(puts, clientv3.OpPut(key, string(value)))
		}
		txn = txn.Then(puts...)
	}
	done, err := txn.Commit()
	if err != nil {
		return nil, err
	}
	if !done.Succeeded {
		return nil, fmt.Errorf("%s was not last changed at revision %d", r.Key, r.Revision)
	}
	return answer(done.Header, object{}), nil
}

// The loops run here, since a line of JSON for each call would cost more than the call. Any error fails the request.
func (r request) repeat(ctx context.Context, c *clientv3.Client) (any, error) {
	var calls atomic.Int64
	began := time.Now()
	ended := make(chan error, r.Loops)
	for range r.Loops {
		go func() {
			var err error
			for err == nil && time.Since(began) < time.Duration(r.DurationMs)*time.Millisecond {
				_, err = r.Call.perform(ctx, c)
				calls.Add(1)
			}
			ended <- err
		}()
	}
	for range r.Loops {
		if err := <-ended; err != nil {
			return nil, err
		}
	}
	return object{"calls": calls.Load(), "seconds": time.Since(began).Seconds()}, nil
}

func (r request) spread(ctx context.Context, c *clientv3.Client) error {
	var next atomic.Int64
	ended := make(chan error, r.Loops)
	for range r.Loops {
		go func() {
			var err error
			for n := next.Add(1); err == nil && n <= r.Count; n = next.Add(1) {
				_, err = c.Put(ctx, fmt.Sprintf("%s%08d", r.Key, n%r.KeyCount), string(r.Value))
			}
			ended <- err
		}()
	}
	var failure error
	for range r.Loops {
		failure = errors.Join(failure, <-ended)
	}
	return failure
}

// The first reply, which has no events, says that the watch has begun.
func (r request) watch(ctx context.Context, c *clientv3.Client) error {
	for batch := range c.Watch(ctx, r.Key, append(r.scope(), clientv3.WithCreatedNotify())...) {
		if err := batch.Err(); err != nil {
			return err
		}
		events := []object{}
		for _, event := range batch.Events {
			fields := entry(event.Kv)
			fields["type"] = event.Type.String()
			events = append(events, fields)
		}
		send(reply{ID: r.ID, Result: answer(batch.Header, object{"events": events})})
	}
	return errors.New("the watch has ended")
}
