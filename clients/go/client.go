// Package fourfold is the client of Fourfold, a gRPC server for bitmaps, HyperLogLogs, geo sets and
// streams.
//
// A [Client] has every generated service, with retries and failover. For streams it adds a
// [Producer], a reader ([Client.Read]) and a consumer ([Client.Consume]). The messages are in the
// package fourfold/gen, which is named pb.
package fourfold

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	pb "fourfold/gen"
)

// Config says how to reach a server or a cluster. Only Addresses is required.
type Config struct {
	// Addresses are "host:port". Calls go to one until it fails, and then to the next.
	Addresses []string
	// TLS turns encryption on. An empty tls.Config trusts the system's roots; see also [LoadTLS].
	TLS *tls.Config
	// Token is sent with each call as a bearer token, in the clear unless TLS is set.
	Token string
	// LocalReads lets a cluster's node answer reads by itself. They may then be stale, but need no
	// majority.
	LocalReads bool
	// Pipelining sends the data services' small unary calls over one stream, which is much faster for
	// many concurrent callers. A mesh's rules and gRPC's interceptors then see only that stream.
	Pipelining bool
	// NoDirectRouting sends every call to Addresses. Otherwise, in a split cluster, a call goes to the
	// leader of its key's partition if that node can be reached.
	NoDirectRouting bool
	// RetryBudget is how long a call is retried after its first failure. The default is
	// 60 s, and a negative budget turns retries off.
	RetryBudget time.Duration
	// SilenceTimeout is how long a reader or consumer waits for a frame before it reconnects. The
	// default is 25 s. An idle server sends one every 10 s.
	SilenceTimeout time.Duration
	// Logger gets outages, handlers' failures and a consumer's other warnings. The default is slog's.
	Logger *slog.Logger
	// DialOptions are applied after the client's own. An interceptor sees each attempt, the health
	// checks that probe a quiet node, and the ListPartitions calls of direct routing.
	DialOptions []grpc.DialOption
}

// Client is safe for concurrent use, and one is enough for a process. Its calls fail with [*Error].
type Client struct {
	Bitmap      pb.BitmapServiceClient
	HyperLogLog pb.HyperLogLogServiceClient
	Geo         pb.GeoServiceClient
	Stream      pb.StreamServiceClient
	Key         pb.KeyServiceClient
	Batch       pb.BatchServiceClient
	Admin       pb.AdminServiceClient
	Cluster     pb.ClusterServiceClient

	channel        *channel
	silenceTimeout time.Duration
	logger         *slog.Logger
}

// New returns a client, which connects on its first call.
func New(config Config) (*Client, error) {
	if len(config.Addresses) == 0 {
		return nil, errors.New("fourfold: Addresses is empty, and needs at least one")
	}
	if config.SilenceTimeout < 0 {
		return nil, errors.New("fourfold: SilenceTimeout is negative")
	}
	// Both are read again at each dial.
	config.Addresses = slices.Clone(config.Addresses)
	config.DialOptions = slices.Clone(config.DialOptions)
	logger := cmp.Or(config.Logger, slog.Default())
	failover, err := newFailover(config, logger)
	if err != nil {
		return nil, err
	}
	channel := &channel{&router{failover: failover}, cmp.Or(config.RetryBudget, 60*time.Second)}
	return &Client{
		Bitmap:         pb.NewBitmapServiceClient(channel),
		HyperLogLog:    pb.NewHyperLogLogServiceClient(channel),
		Geo:            pb.NewGeoServiceClient(channel),
		Stream:         pb.NewStreamServiceClient(channel),
		Key:            pb.NewKeyServiceClient(channel),
		Batch:          pb.NewBatchServiceClient(channel),
		Admin:          pb.NewAdminServiceClient(channel),
		Cluster:        pb.NewClusterServiceClient(channel),
		channel:        channel,
		silenceTimeout: cmp.Or(config.SilenceTimeout, 25*time.Second),
		logger:         logger,
	}, nil
}

// Conn is what the services call through, for other generated stubs such as the health service's.
func (c *Client) Conn() grpc.ClientConnInterface { return c.channel }

// Close ends every call. Close producers and stop consumers first, so that they can flush.
func (c *Client) Close() error {
	c.channel.close()
	return nil
}

// LoadTLS reads PEM files. With an empty caFile it trusts the system's roots, and with an empty
// certFile and keyFile it presents no client certificate.
func LoadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("fourfold: reading the CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("fourfold: %s holds no PEM certificate", caFile)
		}
	}
	if certFile != "" || keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("fourfold: reading the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (c Config) security() credentials.TransportCredentials {
	if c.TLS == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(c.TLS)
}

func (c Config) dialOptions(security credentials.TransportCredentials) []grpc.DialOption {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second, PermitWithoutStream: true}),
		// gRPC's own back-off grows to two minutes, which would outlast the retry budget.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			// A frozen node accepts a connection, and then says nothing.
			MinConnectTimeout: quietBeforeProbe + probeTimeout,
		}),
		// The server publishes no service config, and a slow TXT lookup would delay the first call.
		grpc.WithDisableServiceConfig(),
	}
	headers := headers{}
	if c.Token != "" {
		headers["authorization"] = "Bearer " + c.Token
	}
	if c.LocalReads {
		headers["fourfold-read"] = "local"
	}
	if len(headers) > 0 {
		options = append(options, grpc.WithPerRPCCredentials(headers))
	}
	return append(options, c.DialOptions...)
}

// headers are sent with every call.
type headers map[string]string

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

// RequireTransportSecurity is false because a mesh may do the encryption.
func (headers) RequireTransportSecurity() bool { return false }
