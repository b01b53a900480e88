// Sends etcd's own robustness traffic until SIGTERM, and judges it with etcd's own checker. It prints the verdict as JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	patience      = time.Minute
	checkingTime  = 30 * time.Second
	checkingBytes = 3e9
)

var (
	kinds = map[string]traffic.Traffic{"etcd": traffic.EtcdPutDeleteLease, "kubernetes": traffic.Kubernetes}
	quiet = zap.NewNop()
)

type verdict struct {
	Successes int `json:"successes"`
	Failures  int `json:"failures"`
	Events    int `json:"events"`
	// Each is "Success" only if that check has run, and passed.
	Checks map[string]string `json:"checks"`
}

// A run's clients and what they have recorded.
type run struct {
	endpoints []string
	kind      traffic.Traffic
	callers   *client.ClientSet
	watchers  *client.ClientSet
}

// Returns once `finish` is closed and every caller has ended.
func (r run) call(ctx context.Context, finish <-chan struct{}) error {
	var callers sync.WaitGroup
	defer callers.Wait()
	load := traffic.KeyValueMedium
	calls := traffic.RunTrafficLoopParam{
		Finish:                             finish,
		IDs:                                r.callers.IdentityProvider(),
		KeyStore:                           traffic.NewKeyStore(10, "key"),
		LeaseIDStorage:                     identity.NewLeaseIDStorage(),
		NonUniqueRequestConcurrencyLimiter: traffic.NewConcurrencyLimiter(load.MaxNonUniqueRequestConcurrency),
		QPSLimiter:                         rate.NewLimiter(rate.Limit(load.MaximalQPS), int(load.MaximalQPS)),
		Storage:                            traffic.NewKubernetesStorage(),
	}
	watches := traffic.RunWatchLoopParam{
		Config:     traffic.WatchDefault,
		Finish:     finish,
		KeyStore:   calls.KeyStore,
		Logger:     quiet,
		QPSLimiter: calls.QPSLimiter,
		Storage:    calls.Storage,
	}
	compactions := traffic.RunCompactLoopParam{Finish: finish, Period: traffic.CompactionDefault.Period}
	return errors.Join(
		traffic.SimulateKeyValueTraffic(ctx, &callers, &load, r.endpoints, r.callers, r.kind, calls),
		traffic.SimulateWatchTraffic(ctx, &callers, &watches.Config, r.endpoints, r.callers, r.kind, watches),
		traffic.SimulateCompactionTraffic(ctx, &callers, &traffic.CompactionDefault, r.endpoints, r.callers, r.kind, compactions),
	)
}

// The checker takes the log up to the last write that is known to have succeeded.
func (r run) writeLast(ctx context.Context) (int64, error) {
	writer, err := r.callers.NewClient(r.endpoints)
	if err != nil {
		return 0, err
	}
	defer writer.Close()
	for try, end := 0, time.Now().Add(patience); time.Now().Before(end); try++ {
		limited, cancel := context.WithTimeout(ctx, 5*time.Second)
		reply, failure := writer.Put(limited, "last", fmt.Sprint("last-", try))
		cancel()
		if err = failure; err == nil {
			return reply.Header.Revision, nil
		}
		time.Sleep(time.Second)
	}
	return 0, fmt.Errorf("no last write: %w", err)
}

func (r run) record(finish <-chan struct{}) ([]report.ClientReport, error) {
	ctx := context.Background()
	if err := traffic.CheckEmptyDatabaseAtStart(ctx, quiet, r.endpoints, r.callers); err != nil {
		return nil, err
	}
	last, watched := make(chan int64, 1), make(chan error, 1)
	go func() {
		watched <- client.CollectClusterWatchEvents(ctx, client.CollectClusterWatchEventsParam{
			ClientSet: r.watchers, Endpoints: r.endpoints, Lg: quiet, MaxRevisionChan: last,
		})
	}()
	fmt.Fprintln(os.Stderr, "calling")
	if err := r.call(ctx, finish); err != nil {
		return nil, err
	}
	revision, err := r.writeLast(ctx)
	if err != nil {
		return nil, err
	}
	last <- revision
	select {
	case err = <-watched:
		return append(r.callers.Reports(), r.watchers.Reports()...), err
	case <-time.After(patience):
		return nil, fmt.Errorf("a watcher never received revision %d", revision)
	}
}

// A search that does not end takes all of the machine's memory, and does not always keep to its time.
func limitMemory() {
	for range time.Tick(time.Second) {
		var stats runtime.MemStats
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > checkingBytes {
			fmt.Fprintln(os.Stderr, "the checker's search has run out of memory")
			os.Exit(1)
		}
	}
}

func judge(kind traffic.Traffic, endpoints, dataDirs []string) (*verdict, error) {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ids, began := identity.NewIDProvider(), time.Now()
	reports, err := run{endpoints, kind, client.NewSet(ids, began), client.NewSet(ids, began)}.record(stopping.Done())
	if err != nil {
		return nil, err
	}
	logged, err := report.PersistedRequests(quiet, dataDirs)
	if err != nil {
		return nil, err
	}
	calls := traffic.CalculateStats(reports, 0, time.Since(began))
	events := traffic.CalculateWatchStats(reports, 0, time.Since(began)).Events
	config := validate.Config{ExpectRevisionUnique: kind.ExpectUniqueRevision()}
	result := validate.ValidateAndReturnVisualize(quiet, config, reports, logged, checkingTime)
	return &verdict{calls.Successes, calls.Failures, events, map[string]string{
		"assumptions":  result.Assumptions.String(),
		"linearizable": result.Linearization.String(),
		"serializable": result.Serializable.String(),
		"watches":      result.Watch.String(),
	}}, nil
}

func main() {
	name := flag.String("traffic", "etcd", "etcd or kubernetes")
	endpoints := flag.String("endpoints", "", "URLs, with commas")
	flag.Parse()
	kind, known := kinds[*name]
	if !known || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: robustness -traffic etcd|kubernetes -endpoints URLS DATA-FOLDER...")
		os.Exit(2)
	}
	go limitMemory()
	result, err := judge(kind, strings.Split(*endpoints, ","), flag.Args())
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
