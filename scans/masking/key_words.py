"""Words that say what kind of key it is, and not whose. A masked name keeps these, and their plurals."""

_WORDS = """
access account active activity address alert all analytics api app archive article asset audit auth backup backlog
badge balance banner basket batch big bill billing bitmap blacklist blob block blog bloom board body booking bucket
buffer bull cache campaign cart catalog catalogue category celery channel chat checkout chunk click client code
comment config connection consumer content conversation copy count counter coupon csrf current customer daily
dashboard data db dead default delayed detail dev device django doc document done draft email entity entry error event
export failed favorite feature feed field file filter flag flash follower following form friend game geo global group
hash history hit home hot hourly html http huge id image import inbox index info inventory invoice ip item job json
key keywatch kombu large latest leaderboard legacy like limit link list lock log login mail main map media member menu
message meta metadata metric model monthly node notification oauth object offer old online order org otp outbox page
payload payment pending permission photo player pool post preference presence price processing prod product profile
project promo query queue quota rank ranking rate ratelimit rating recent recommendation record ref refresh region
report request reset resource response result retry review role room route rq sale schedule score search seen sensor
sequence service sess session set setting shard shop sidekiq site sku small snapshot spring staging stat state status
stock store stream string subscription summary sync tag task team temp tenant test thread throttle ticket timeline tmp
token tombstone top topic total trace transaction trending unread upload url user value version video view visit
visitor vote wait waiting wallet web webhook weekly wishlist worker zset
"""

KEY_WORDS = frozenset(form for word in _WORDS.split() for form in (word, f"{word}s"))
