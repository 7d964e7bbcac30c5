import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('scans', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Comment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('author_name', models.CharField(max_length=150)),
                ('at', models.DateTimeField(default=django.utils.timezone.now)),
                ('text', models.TextField()),
            ],
            options={
                'ordering': ['id'],
            },
        ),
        migrations.CreateModel(
            name='FindingGroup',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('triage', models.CharField(choices=[('new', 'New'), ('acknowledged', 'Acknowledged'), ('snoozed', 'Snoozed'), ('accepted', 'Accepted'), ('back_again', 'Back again')], default='new', max_length=20)),
                ('snoozed_until', models.DateTimeField(null=True)),
                ('triage_reason', models.TextField(blank=True, default='')),
                ('triaged_by', models.CharField(blank=True, default='', max_length=150)),
                ('triaged_at', models.DateTimeField(null=True)),
                ('kind', models.CharField(choices=[('big_key', 'Big key'), ('hot_key', 'Hot key'), ('pattern', 'Crowded pattern'), ('server', 'Server')], max_length=20)),
                ('pattern', models.TextField(blank=True)),
                ('count', models.PositiveIntegerField(default=0)),
                ('bytes', models.BigIntegerField(default=0)),
                ('severity', models.PositiveSmallIntegerField(default=0)),
                ('raised_at', models.DateTimeField(null=True)),
                ('new_count', models.PositiveIntegerField(default=0)),
                ('back_again_count', models.PositiveIntegerField(default=0)),
                ('acknowledged_count', models.PositiveIntegerField(default=0)),
                ('snoozed_count', models.PositiveIntegerField(default=0)),
                ('accepted_count', models.PositiveIntegerField(default=0)),
                ('open_count', models.PositiveIntegerField(default=0)),
                ('open_bytes', models.BigIntegerField(default=0)),
                ('open_severity', models.PositiveSmallIntegerField(default=0)),
                ('resolved_count', models.PositiveIntegerField(default=0)),
                ('decided_count', models.PositiveIntegerField(default=0)),
                ('decided_severity', models.PositiveSmallIntegerField(default=0)),
            ],
            options={
                'verbose_name': 'item to triage',
                'verbose_name_plural': 'triage',
                'ordering': ['-severity', '-bytes', 'id'],
            },
        ),
        migrations.RemoveIndex(
            model_name='finding',
            name='scans_findi_state_830920_idx',
        ),
        migrations.AddField(
            model_name='credential',
            name='hosts',
            field=models.TextField(blank=True, help_text='Like cache-1:6379, *.cache.internal or 10.0.3.0/24. Any other address asks for the password again.', verbose_name='may be sent to'),
        ),
        migrations.AddField(
            model_name='credential',
            name='source',
            field=models.CharField(blank=True, max_length=60, verbose_name='password source'),
        ),
        migrations.AddField(
            model_name='finding',
            name='accepted_bytes',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='accepted_length',
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='accepted_rate',
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='assignee',
            field=models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='finding',
            name='raised_at',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='snoozed_until',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='triage',
            field=models.CharField(choices=[('new', 'New'), ('acknowledged', 'Acknowledged'), ('snoozed', 'Snoozed'), ('accepted', 'Accepted'), ('back_again', 'Back again')], default='new', max_length=20),
        ),
        migrations.AddField(
            model_name='finding',
            name='triage_reason',
            field=models.TextField(blank=True, default=''),
        ),
        migrations.AddField(
            model_name='finding',
            name='triaged_at',
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name='finding',
            name='triaged_by',
            field=models.CharField(blank=True, default='', max_length=150),
        ),
        migrations.AddField(
            model_name='instance',
            name='mask_key_names',
            field=models.BooleanField(default=False, help_text='Hide the variable parts of key names in alerts, exports and the API.'),
        ),
        migrations.AddField(
            model_name='instance',
            name='network_zone',
            field=models.SlugField(blank=True, help_text='Only workers of this zone will connect.', max_length=30),
        ),
        migrations.AddField(
            model_name='observation',
            name='near',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='scan',
            name='in_trends',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='scan',
            name='keys_thinned',
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name='scan',
            name='server_version',
            field=models.CharField(blank=True, default='', max_length=40),
        ),
        migrations.AddField(
            model_name='scan',
            name='sized_by_lengths',
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name='finding',
            name='instance',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='findings', to='scans.instance'),
        ),
        migrations.AlterField(
            model_name='finding',
            name='state',
            field=models.CharField(choices=[('open', 'Open'), ('resolved', 'Resolved'), ('near', 'Nearing a threshold')], default='open', max_length=20),
        ),
        migrations.AlterField(
            model_name='watch',
            name='finished_at',
            field=models.DateTimeField(db_index=True, null=True),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['state', '-severity', '-bytes', 'id', 'instance', 'kind', 'triage', 'type', 'assignee', 'ttl_ms', 'raised_at', 'pattern'], name='findings_worst_first'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['state', '-bytes', 'id', 'instance', 'kind', 'triage', 'severity', 'type', 'assignee', 'ttl_ms', 'raised_at', 'pattern'], name='findings_largest_first'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['state', '-raised_at', 'id', 'instance', 'kind', 'triage', 'severity', 'type', 'assignee', 'ttl_ms', 'bytes', 'pattern'], name='findings_newest_first'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['instance', 'raised_at'], name='findings_by_raising'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['key_digest'], name='findings_by_name'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('assignee__isnull', False)), fields=['assignee', 'instance', 'kind', 'pattern', 'state'], name='findings_assigned'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(fields=['instance', 'kind', 'pattern', 'state'], name='findings_by_group'),
        ),
        migrations.AddIndex(
            model_name='finding',
            index=models.Index(condition=models.Q(('triage', 'snoozed')), fields=['snoozed_until'], name='findings_snoozed'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['instance', '-id'], name='scans_of_instance'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['finished_at'], name='scans_by_end'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['state', 'id'], name='scans_by_state'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['keys_scanned', 'id'], name='scans_by_keys_scanned'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['bytes', 'id'], name='scans_by_bytes'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(fields=['big_key_count', 'id'], name='scans_by_big_key_count'),
        ),
        migrations.AddIndex(
            model_name='scan',
            index=models.Index(condition=models.Q(('in_trends', False)), fields=['instance'], name='scans_not_in_trends'),
        ),
        migrations.AddField(
            model_name='comment',
            name='author',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='comment',
            name='finding',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='comments', to='scans.finding'),
        ),
        migrations.AddField(
            model_name='findinggroup',
            name='assignee',
            field=models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='findinggroup',
            name='instance',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='finding_groups', to='scans.instance'),
        ),
        migrations.AddField(
            model_name='comment',
            name='group',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='comments', to='scans.findinggroup'),
        ),
        migrations.AddIndex(
            model_name='findinggroup',
            index=models.Index(fields=['-severity', '-bytes', 'id'], name='groups_worst_first'),
        ),
        migrations.AddConstraint(
            model_name='findinggroup',
            constraint=models.UniqueConstraint(fields=('instance', 'kind', 'pattern'), name='one_group_per_pattern'),
        ),
    ]
