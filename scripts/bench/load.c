// The relay benchmark's server and clients. They are in C because on two cores anything dearer hides the relay's cost.
//   load echo|sink PORT
//   load messages PORT MS CONNECTIONS | connect PORT MS WORKERS | stream PORT MS 1
// A client prints how many messages, connections or bytes it completed, and in how many seconds.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 256, MAX_EVENTS = 64, MAX_DESCRIPTOR = 1024, SILENCE_MS = 5000 };

static char buffer[256 * 1024];
static struct sockaddr_in address = {.sin_family = AF_INET};
static int poller;

static long must(long result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}

static void require(int condition, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "%s\n", complaint);
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static int open_socket(void) {
  int on = 1, fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return fd;
}

static int watch(int fd) {
  must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.fd = fd}), "epoll_ctl");
  return fd;
}

static int dial(void) {
  int fd = open_socket();
  must(connect(fd, (struct sockaddr *)&address, sizeof address), "connect");
  return fd;
}

static void serve(int echoes) {
  int listener = open_socket();
  must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
  must(listen(listener, 4096), "listen");
  watch(listener);
  fputs("listening\n", stderr);
  for (struct epoll_event events[MAX_EVENTS];;) {
    for (int i = 0, ready = epoll_wait(poller, events, MAX_EVENTS, -1); i < ready; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        watch(must(accept(listener, NULL, NULL), "accept"));
        continue;
      }
      // MSG_TRUNC discards without copying.
      long count = recv(fd, buffer, sizeof buffer, echoes ? 0 : MSG_TRUNC);
      if (count <= 0 || (echoes && write(fd, buffer, count) != count)) close(fd);
    }
  }
}

// Each connection has one message on its way. With `redials`, each connection carries only one.
static long exchange(double end, int connections, int redials) {
  static int received[MAX_DESCRIPTOR];
  long done = 0;
  for (int i = 0; i < connections; i++) must(write(watch(dial()), buffer, MESSAGE_BYTES), "write");
  for (struct epoll_event events[MAX_EVENTS]; now() < end;) {
    int ready = epoll_wait(poller, events, MAX_EVENTS, SILENCE_MS);
    require(ready > 0, "the relay went silent");
    for (int i = 0; i < ready; i++) {
      int fd = events[i].data.fd;
      long count = must(read(fd, buffer, MESSAGE_BYTES), "read");
      require(count > 0, "the relay closed a connection");
      if ((received[fd] += count) < MESSAGE_BYTES) continue;
      received[fd] = 0;
      done++;
      if (redials) {
        close(fd);
        fd = watch(dial());
      }
      must(write(fd, buffer, MESSAGE_BYTES), "write");
    }
  }
  return done;
}

// What is still in socket buffers at the end counts as sent: a few MB in a thousand.
static long stream(double end) {
  long sent = 0;
  for (int fd = dial(); now() < end;) sent += must(write(fd, buffer, sizeof buffer), "write");
  return sent;
}

int main(int argc, char **argv) {
  require(argc == 3 || argc == 5, "see the top of load.c for the arguments");
  signal(SIGPIPE, SIG_IGN);
  poller = must(epoll_create1(0), "epoll_create1");
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(atoi(argv[2]));
  if (argc == 3) serve(strcmp(argv[1], "echo") == 0);
  int connections = atoi(argv[4]);
  require(connections < MAX_DESCRIPTOR / 2, "too many connections");
  double start = now(), end = start + atoi(argv[3]) / 1e3;
  long done = strcmp(argv[1], "stream") == 0 ? stream(end) : exchange(end, connections, strcmp(argv[1], "connect") == 0);
  printf("%ld %f\n", done, now() - start);
}
