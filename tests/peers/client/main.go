// A client on etcd's own Go library, with its default retries. It reports what the library's caller sees.
//
// The first line of input is its settings. Each later line is a request, and each line of output a reply to one, in
// JSON. Requests run side by side over one client, as an API server's do. It ends with its input.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

type settings struct {
	Endpoints      []string
	TLS            *struct{ CA, Cert, Key string }
	User, Password string
	// 0 sends no pings, so that only the other side can end a dead connection.
	PingEveryMs int
	// Zero leaves gRPC's own pause between dials, which grows with each failure.
	RedialEveryMs int
}

type reply struct {
	ID     int    `json:"id"`
	Result any    `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	// A watch or a lease has many replies, and the last has Done.
	Done bool `json:"done"`
}

var (
	output     = json.NewEncoder(os.Stdout)
	outputLock sync.Mutex
)

func send(r reply) {
	outputLock.Lock()
	defer outputLock.Unlock()
	if err := output.Encode(r); err != nil {
		log.Fatal(err)
	}
}

// reportBreaks sends a reply with ID 0 when a watch's stream breaks, which the library hides by resuming it.
func reportBreaks(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil || !strings.HasSuffix(method, "/Watch") {
		return stream, err
	}
	return watchedStream{stream, ctx}, nil
}

type watchedStream struct {
	grpc.ClientStream
	caller context.Context
}

func (s watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil && s.caller.Err() == nil {
		send(reply{Error: err.Error()})
	}
	return err
}

func connect(s settings) (*clientv3.Client, error) {
	config := clientv3.Config{
		Endpoints:            s.Endpoints,
		Username:             s.User,
		Password:             s.Password,
		DialKeepAliveTime:    time.Duration(s.PingEveryMs) * time.Millisecond,
		DialKeepAliveTimeout: 10 * time.Second,
		DialOptions:          []grpc.DialOption{grpc.WithChainStreamInterceptor(reportBreaks)},
		Logger:               zap.NewNop(),
	}
	if pause := time.Duration(s.RedialEveryMs) * time.Millisecond; pause > 0 {
		steady := backoff.Config{BaseDelay: pause, Multiplier: 1, MaxDelay: pause}
		params := grpc.ConnectParams{Backoff: steady, MinConnectTimeout: 20 * time.Second}
		config.DialOptions = append(config.DialOptions, grpc.WithConnectParams(params))
	}
	if s.TLS != nil {
		var err error
		files := transport.TLSInfo{TrustedCAFile: s.TLS.CA, CertFile: s.TLS.Cert, KeyFile: s.TLS.Key}
		if config.TLS, err = files.ClientConfig(); err != nil {
			return nil, err
		}
	}
	return clientv3.New(config)
}

func main() {
	input := json.NewDecoder(os.Stdin)
	var s settings
	if err := input.Decode(&s); err != nil {
		log.Fatal(err)
	}
	client, err := connect(s)
	if err != nil {
		log.Fatal(err)
	}
	var running sync.Map
	for {
		var r request
		if input.Decode(&r) != nil {
			return
		}
		if r.Op == "cancel" {
			if cancel, ok := running.Load(r.ID); ok {
				cancel.(context.CancelFunc)()
			}
			continue
		}
		ctx, cancel := r.context()
		running.Store(r.ID, cancel)
		go func() {
			defer running.Delete(r.ID)
			defer cancel()
			if result, err := r.perform(ctx, client); err != nil {
				send(reply{ID: r.ID, Error: err.Error(), Done: true})
			} else {
				send(reply{ID: r.ID, Result: result, Done: true})
			}
		}()
	}
}
